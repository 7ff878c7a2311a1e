"""The Triton kernels, which move memory and leave the mathematics to a traced formula.

A *column* holds one address for each tensor of a bucket. Each program takes one block of one
tensor: `owners` says which tensor, and `firsts` which program has its first block.
"""

# Triton gives annotations a meaning of its own.
# mypy: allow-untyped-defs, allow-incomplete-defs

import triton
import triton.language as tl

from surestep.torch._runtime.fingerprints import FOLD

_FOLD = tl.constexpr(FOLD)


@triton.jit
def power(base, exponent):
    size = tl.where(exponent == 0, 1.0, tl.exp(exponent * tl.log(tl.abs(base))))
    parity = exponent - 2 * tl.floor(exponent / 2)
    signed = tl.where(parity == 0, size, tl.where(parity == 1, -size, float("nan")))
    return tl.where(base < 0, signed, size)


@triton.jit
def _block(owners, firsts, sizes, BLOCK: tl.constexpr):
    """Return this program's tensor, its block's start there, and the block's length."""
    program = tl.program_id(0)
    tensor = tl.load(owners + program)
    # `firsts` has 64 bits, and so has every offset that is made from it.
    start = (program - tl.load(firsts + tensor)) * BLOCK
    return tensor, start, tl.minimum(tl.load(sizes + tensor) - start, BLOCK).to(tl.int32)


@triton.jit
def _pointers(address, start, within, KIND: tl.constexpr, ALIGNED: tl.constexpr):
    pointer = address.to(tl.pointer_type(KIND))
    if ALIGNED:
        pointer = tl.multiple_of(pointer, 16)
    return pointer + start + within


@triton.jit
def _store_sum(sums, row: tl.constexpr, terms, mask):
    # Each program has its own place: atomic sums of floats would differ between replicas.
    tl.store(sums + row * tl.num_programs(0), tl.sum(tl.where(mask, terms, 0.0)).to(tl.float64))


@triton.jit
def _update_block(
    at_g, at_x, at_exact, at_a, at_b, at_c, at_d, start, within, mask, values, sums, found,
    formula: tl.constexpr, STORED: tl.constexpr, KIND: tl.constexpr, BUFFERS: tl.constexpr,
    WRITES: tl.constexpr, TERMS: tl.constexpr, WATCHED: tl.constexpr, ALIGNED: tl.constexpr,
):  # fmt: skip
    # The compiler drops the loads that the formula does not need.
    g = tl.load(_pointers(at_g, start, within, STORED, ALIGNED), mask, 0.0).to(KIND)
    to_x = _pointers(at_x, start, within, STORED, ALIGNED)
    shown = tl.load(to_x, mask, 0.0).to(KIND)
    x, a, b, c, d = shown, g, g, g, g
    if STORED != KIND:
        to_exact = _pointers(at_exact, start, within, KIND, ALIGNED)
        exact = tl.load(to_exact, mask, 0.0)
        x = tl.where(exact.to(STORED).to(KIND) == shown, exact, shown)
    if BUFFERS > 0:
        to_a = _pointers(at_a, start, within, KIND, ALIGNED)
        a = tl.load(to_a, mask, 0.0)
    if BUFFERS > 1:
        to_b = _pointers(at_b, start, within, KIND, ALIGNED)
        b = tl.load(to_b, mask, 0.0)
    if BUFFERS > 2:
        to_c = _pointers(at_c, start, within, KIND, ALIGNED)
        c = tl.load(to_c, mask, 0.0)
    if BUFFERS > 3:
        to_d = _pointers(at_d, start, within, KIND, ALIGNED)
        d = tl.load(to_d, mask, 0.0)

    x, a, b, c, d, first, second, third = formula(g, x, a, b, c, d, values + 1, KIND)

    changed = mask & (tl.full(mask.shape, 0, tl.float64) != tl.load(values))
    if WRITES & 1:
        tl.store(to_x, x.to(STORED), changed)
        shown = tl.where(changed, x.to(STORED).to(KIND), shown)
        if STORED != KIND:
            tl.store(to_exact, x, changed)
    if WRITES & 2:
        tl.store(to_a, a, changed)
    if WRITES & 4:
        tl.store(to_b, b, changed)
    if WRITES & 8:
        tl.store(to_c, c, changed)
    if WRITES & 16:
        tl.store(to_d, d, changed)
    if TERMS > 0:
        _store_sum(sums, 0, first, mask)
    if TERMS > 1:
        _store_sum(sums, 1, second, mask)
    if TERMS > 2:
        _store_sum(sums, 2, third, mask)
    if WATCHED:
        bits = shown.to(found.dtype.element_ty, bitcast=True)
        total = tl.sum(tl.where(mask, bits ^ (bits >> _FOLD), 0).to(tl.int64))
        tl.atomic_add(found, total.to(bits.dtype), sem="relaxed")


@triton.jit(do_not_specialize=["values"])
def update(
    owners, firsts, sizes, g, x, exact, a, b, c, d, values, sums, found,
    formula: tl.constexpr, STORED: tl.constexpr, KIND: tl.constexpr, BUFFERS: tl.constexpr,
    WRITES: tl.constexpr, TERMS: tl.constexpr, WATCHED: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Run a formula over the columns. The bits of WRITES are x, a, b, c and d."""
    tensor, start, length = _block(owners, firsts, sizes, BLOCK)
    at_g, at_x, at_exact = tl.load(g + tensor), tl.load(x + tensor), tl.load(exact + tensor)
    at_a, at_b = tl.load(a + tensor), tl.load(b + tensor)
    at_c, at_d = tl.load(c + tensor), tl.load(d + tensor)
    within = tl.arange(0, BLOCK)
    # Loads of 16 bytes need aligned addresses, and a mask that is known to be all true.
    aligned = ((at_g | at_x | at_exact | at_a | at_b | at_c | at_d) & 15) == 0
    if aligned & (length == BLOCK):
        _update_block(
            at_g, at_x, at_exact, at_a, at_b, at_c, at_d, start, within,
            tl.full((BLOCK,), 1, tl.int1), values, sums + tl.program_id(0), found + tensor,
            formula, STORED, KIND, BUFFERS, WRITES, TERMS, WATCHED, True,
        )  # fmt: skip
    else:
        _update_block(
            at_g, at_x, at_exact, at_a, at_b, at_c, at_d, start, within,
            within < length, values, sums + tl.program_id(0), found + tensor,
            formula, STORED, KIND, BUFFERS, WRITES, TERMS, WATCHED, False,
        )  # fmt: skip


@triton.jit(do_not_specialize=["wanted"])
def restart(
    owners, firsts, sizes, x, buffer, wanted,
    STORED: tl.constexpr, KIND: tl.constexpr, COPY: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Set the wanted tensors' buffer to x, or to zero. The others' memory is not touched."""
    if tl.load(wanted + tl.load(owners + tl.program_id(0))) != 0:
        tensor, start, length = _block(owners, firsts, sizes, BLOCK)
        within = tl.arange(0, BLOCK)
        mask = within < length
        new = tl.full((BLOCK,), 0, KIND)
        if COPY:
            new = tl.load(_pointers(tl.load(x + tensor), start, within, STORED, False), mask).to(
                KIND
            )
        tl.store(_pointers(tl.load(buffer + tensor), start, within, KIND, False), new, mask)


@triton.jit
def exchange(known, found, changed):
    """Store each fingerprint at its address in `known`, and say if that held another."""
    tensor = tl.program_id(0)
    new = tl.load(found + tensor)
    old = tl.atomic_xchg(tl.load(known + tensor).to(found.dtype), new, sem="relaxed")
    tl.store(changed + tensor, (old != new).to(tl.float64))
