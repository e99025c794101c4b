"""At one distance, going faster by 5 m/s or more never lowers the urge to brake.

This holds from 10 m/s up, and is violated with --prop.least_speed 0.
"""

N = Network("N")
least_speed = Parameter("least_speed", float, default=10.0)
possible = lambda situation: [0, least_speed] <= situation <= [100, 20]
urge = lambda situation: N(situation)[0, 1] - N(situation)[0, 0]

Forall(
    [slow, fast],
    Implies(
        And(possible(slow), possible(fast), fast[0, 0] == slow[0, 0], fast[0, 1] >= slow[0, 1] + 5),
        urge(fast) >= urge(slow),
    ),
)
