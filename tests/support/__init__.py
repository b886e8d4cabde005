"""What the tests share: event builders, random streams, plain recomputations and the command line."""
