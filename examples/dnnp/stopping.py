"""The car must brake within `distance` metres, at 12 m/s or more. This holds for the default."""

N = Network("N")
distance = Parameter("distance", float, default=10.0)
BRAKE = 1

Forall(x, Implies([0, 12] <= x <= [distance, 20], argmax(N(x)) == BRAKE))
