import pytest
from grades import letter


# Many small tests make the score improve gradually.
@pytest.mark.parametrize("mark", range(101))
def test_letter(mark: int) -> None:
    assert letter(mark) == "FFFFFFDCBAA"[mark // 10]
