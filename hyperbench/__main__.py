from hyperbench.cli.app import main

main()
