import itertools

from hypothesis import given
from hypothesis import strategies as st

from batchinfer.runtime.execute.memory import ALIGNMENT, Block, place

blocks = st.lists(
    st.builds(
        lambda size, first, life: Block(size, first, first + life), st.integers(0, 5000), *[st.integers(0, 9)] * 2
    )
)


@given(blocks, blocks)
def test_blocks_that_are_alive_together_never_share_a_byte(earlier, later):
    place(earlier)
    offsets = [block.offset for block in earlier]
    size = place(later, earlier)
    assert offsets == [block.offset for block in earlier]
    assert all(block.offset % ALIGNMENT == 0 and block.offset + block.size_bytes <= size for block in earlier + later)
    for a, b in itertools.combinations(earlier + later, 2):
        together = a.first <= b.last and b.first <= a.last and a.size_bytes and b.size_bytes
        assert not together or a.offset + a.size_bytes <= b.offset or b.offset + b.size_bytes <= a.offset
