"""One profile for each scheduler. A command asks the profile, and never tests which scheduler it has."""

from nemo_numa._cluster.names import Scheduler
from nemo_numa._cluster.schedulers.numa_scheduler import NumaScheduler
from nemo_numa._cluster.schedulers.profile import Profile
from nemo_numa._cluster.schedulers.volcano import Volcano

PROFILES: dict[Scheduler, Profile] = {Scheduler.NUMA: NumaScheduler(), Scheduler.VOLCANO: Volcano()}
