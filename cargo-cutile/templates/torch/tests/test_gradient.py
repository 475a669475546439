import my_project
import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def test_the_values_and_the_gradient_are_those_of_pytorchs_own_operations() -> None:
    x = torch.randn(3, 1000, device=DEVICE, requires_grad=True)
    ours = my_project.quick_gelu(x)
    theirs = x * torch.sigmoid(1.702 * x)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(torch.autograd.grad(ours.sum(), x), torch.autograd.grad(theirs.sum(), x))


def test_pytorch_accepts_the_operation() -> None:
    torch.library.opcheck(torch.ops.my_project.quick_gelu, (torch.randn(3, 5, device=DEVICE, requires_grad=True),))
