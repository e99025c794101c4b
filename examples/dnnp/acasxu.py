"""The ten properties of ACAS Xu, in feet, radians and feet a second. Choose one with --prop.number."""

import numpy as np

N = Network("N")
PI = 3.141592
CLEAR, WEAK_LEFT, WEAK_RIGHT, STRONG_LEFT, STRONG_RIGHT = range(5)

# The networks take scaled inputs: distance, bearing, the intruder's heading, own speed, the intruder's speed.
state = x.reshape(5) * [60261, 2 * np.pi, 2 * np.pi, 1100, 1200] + [19791.091, 0, 0, 650, 600]
cost = N(x).reshape(5) * 373.94992 + 7.5188840201005975
advice = argmin(N(x))

within = lambda *ranges: np.array(ranges)[:, 0] <= state <= np.array(ranges)[:, 1]
far_and_slow = within((55947.691, 60760), (-np.pi, np.pi), (-np.pi, np.pi), (1145, 1200), (0, 60))
far_aside = lambda bearing: within((12000, 62000), bearing, (-PI, 0.005 - PI), (100, 1200), (0, 1200))

premise, conclusion = {
    1: (far_and_slow, cost[CLEAR] <= 1500),
    2: (far_and_slow, argmax(N(x)) != CLEAR),
    3: (within((1500, 1800), (-0.06, 0.06), (3.1, np.pi), (980, 1200), (960, 1200)), advice != CLEAR),
    4: (within((1500, 1800), (-0.06, 0.06), (0, 0), (1000, 1200), (700, 800)), advice != CLEAR),
    5: (within((250, 400), (0.2, 0.4), (-PI, 0.005 - PI), (100, 400), (0, 400)), advice == STRONG_RIGHT),
    6: (far_aside((0.7, PI)) | far_aside((-PI, -0.7)), advice == CLEAR),
    7: (
        within((0, 60760), (-PI, PI), (-PI, PI), (100, 1200), (0, 1200)),
        advice not in (STRONG_LEFT, STRONG_RIGHT),
    ),
    8: (
        within((0, 60760), (-PI, -0.75 * PI), (-0.1, 0.1), (600, 1200), (600, 1200)),
        advice in (CLEAR, WEAK_LEFT),
    ),
    9: (within((2000, 7000), (-0.4, -0.14), (-PI, 0.01 - PI), (100, 150), (0, 150)), advice == STRONG_LEFT),
    10: (within((36000, 60760), (0.7, PI), (-PI, 0.01 - PI), (900, 1200), (600, 1200)), advice == CLEAR),
}[Parameter("number", int)]

Forall(x, Implies(premise, conclusion))
