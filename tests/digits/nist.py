"""Problems from NIST's Statistical Reference Datasets for linear regression.

The data are J. W. Longley's (1967) and R. H. Wampler's (1970). The fit of degree 10 only resembles
A. Filippelli's.
"""

import numpy as np


def _numbers(text):
    return np.array([line.split() for line in text.strip().splitlines()], float)


# Employment, and then the price deflator, GNP, unemployed, armed forces, population and year.
_LONGLEY = _numbers("""
    60323  83.0 234289 2356 1590 107608 1947
    61122  88.5 259426 2325 1456 108632 1948
    60171  88.2 258054 3682 1616 109773 1949
    61187  89.5 284599 3351 1650 110929 1950
    63221  96.2 328975 2099 3099 112075 1951
    63639  98.1 346999 1932 3594 113270 1952
    64989  99.0 365385 1870 3547 115094 1953
    63761 100.0 363112 3578 3350 116219 1954
    66019 101.2 397469 2904 3048 117388 1955
    67857 104.6 419180 2822 2857 118734 1956
    68169 108.4 442769 2936 2798 120445 1957
    66513 110.8 444546 4681 2637 121950 1958
    68655 112.6 482704 3813 2552 123366 1959
    69564 114.2 502601 3931 2514 125368 1960
    69331 115.7 518173 4806 2572 127852 1961
    70551 116.9 554894 4007 2827 130081 1962
""")
_WAMPLER4 = _numbers("""
     75901 -204794 204863 -204436  253665 -200894  214131
   -185192  221249 -138370 315911  -27644  455253  197434
    783995  608816 1370781 1303798 2205519 2408860 3444321
""")
_QUINTIC = np.arange(21.0)[:, None] ** np.arange(6)
_POINTS = np.random.default_rng(0).uniform(-9, -3, (2, 82, 1))

PROBLEMS = {
    "longley": (np.hstack([np.ones((16, 1)), _LONGLEY[:, 1:]]), _LONGLEY[:, :1]),
    "wampler1": (_QUINTIC, _QUINTIC.sum(axis=1, keepdims=True)),
    "wampler4": (_QUINTIC, _WAMPLER4.reshape(21, 1)),
    "filip": (_POINTS[0] ** np.arange(11), np.tanh(_POINTS[0] + 6) + 0.001 * _POINTS[1]),
}
