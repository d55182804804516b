import scipy.special
from case import Case, positive, real

CASES = [
    Case("lgamma", real("a", "b", low=-4, high=15), numpy=scipy.special.gammaln),
    Case("gammaln", positive("a"), numpy=scipy.special.gammaln),
    Case("digamma", real("a", "b", low=-4, high=15), numpy=scipy.special.digamma),
    Case("polygamma", real("a", "b", low=0.3, high=20), n=2, numpy=lambda x: scipy.special.polygamma(2, x)),
    Case("gammaincc", real("a", 1, low=0.3, high=9), real("b", low=0.1, high=12), numpy=scipy.special.gammaincc),
    Case("i0", real("a", "b", low=-5, high=5), numpy=scipy.special.i0),
    Case("i1", real("a", "b", low=-5, high=5), numpy=scipy.special.i1),
    Case("i0e", real("a", "b", low=-50, high=50), numpy=scipy.special.i0e),
    Case("i1e", real("a", "b", low=-50, high=50), numpy=scipy.special.i1e),
    Case("erfinv", real("a", "b", low=-0.99, high=0.99), numpy=scipy.special.erfinv),
]
