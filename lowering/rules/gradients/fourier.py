from ....dialects import pd
from ....dialects.core.tape import zeros_like
from ....dialects.core.tensor import Tensor
from .registry import rule


@rule(pd.fft.grad)
def fft_grad(g: Tensor | None, imag_part_grad: Tensor | None, axis: int) -> tuple[Tensor, Tensor]:
    """The adjoint is the transform in the other direction, which swapping the parts before and after gives."""
    given = g if g is not None else imag_part_grad
    assert given is not None
    real, imag = (zeros_like(given) if part is None else part for part in (g, imag_part_grad))
    d_imag, d_real = pd.fft(imag, real, axis)
    return d_real, d_imag
