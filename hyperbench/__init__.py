"""hyperbench"""
