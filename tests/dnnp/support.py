import numpy as np

import boxrl
from boxrl.deadline import Deadline
from boxrl.sources import open_property, pose
from boxrl.witness import judge
from tests.models import layered

HEAD = 'import numpy as np\nN = Network("N")\n'  # so a test's own text starts on line 3
# Exact in float32 on a coarse grid.
WEIGHTS, BIAS = np.array([[1, 0, -1], [0, 2, 1], [1, -1, 0]]), np.array([0, 0.5, -0.5])
LINEAR = boxrl.load(layered([(WEIGHTS, BIAS)]))._model


def problem_of(text, models=LINEAR, **options):
    return pose(models, open_property((HEAD + text).encode(), **options), Deadline())


def breaks(problem, point):
    return judge(problem, np.asarray(point, float).ravel()) is not None


def check(models, prop, **options):
    prop = (HEAD + prop).encode() if isinstance(prop, str) else prop
    return boxrl.check(models, prop, **{"cache": False, "jobs": 1, "timeout": 20} | options)
