"""The numbers that decide what `hypertraps` returns, apart from its settings."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Constants:
    """Those of the moves only set how fast it mixes, and not what it samples."""

    bound: float = 10.0  # the prior is uniform between minus this and this
    exact_orderings: int = 12  # traits; past this a draw's ordering matrix is simulated
    exact_edges: int = 300_000  # likelihood=auto samples paths past this, if the data allow

    # Convergence.
    r_hat: float = 1.05
    ess: float = 400  # as Vehtari et al. 2021 advise for four chains
    fewest_kept: int = 100  # checkpoints that must follow the tuning before all of it is dropped
    gaussian_thinning: int = 20  # steps of the paper's move between two checkpoints
    # A fold ends with the tuning if converging would take so many times its budget. On three simulated sets of 12
    # traits, two or three times as many moves changed the held-out score by at most 0.006 a record, as far as two
    # ensembles differ. After 60 moves it was up to 0.01 too high.
    hopeless: float = 2.0
    paper_rule: float = 0.001  # the change in a running mean at which the paper stops
    paper_look: int = 100  # steps between two looks of that rule

    # Hamiltonian Monte Carlo.
    tuning_steps: int = 100  # moves in which the step size adapts
    target_acceptance: float = 0.75
    metric_moves: tuple[int, ...] = (0, 8, 16, 24, 32, 44, 56, 70)  # before which the curvature is measured
    metric_memory: float = 0.6  # the share of the earlier curvature in the next
    metric_parameters: int = 900  # past this the metric's matrices would cost more than they save
    # It is added to every curvature, and is far more than the prior has. Where the likelihood is flat at the walkers it
    # still has steep sides, which a faster walker would hit too hard.
    least_curvature: float = 0.35
    # The range of sweeps over the paths between two trajectories. It varies, since a second tends to undo the first.
    path_sweeps: tuple[int, int] = (3, 9)

    # When parallel tempering starts.
    first_trial: int = 150  # steps. It may also start, or start again, after each doubling of these
    tempering_cost: int = 800  # it takes at least about as long as so many plain steps
    far_apart: float = 1.4  # an R-hat that shows separate modes
    approach_steps: int = 50  # in which the walkers are still on their way to the modes

    # Its ladder.
    tempering_tuning_steps: int = 40
    tempered_duration: float = 5.0  # of a trajectory
    hottest: float = 0.5  # the lowest power of the likelihood
    target_exchange: float = 0.33  # the chance that two rungs swap, to which the shrinkage adapts
    shrinkage: tuple[float, float] = (0.003, 0.3)  # the range of the last rung's
    even_shrinkage: float = 0.03  # rungs are evenly spaced below this, and geometrically above
    pull: float = 13.0  # towards the landmarks
    even_share: float = 0.3  # of the visits to landmarks. The rest are in proportion to the draws near each
    n_landmarks: int = 16
    landmark_draws: int = 2000  # the most that k-means clusters
    landmark_refinements: int = 5  # iterations of k-means


CONSTANTS = Constants()
