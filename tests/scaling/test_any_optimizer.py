"""One small case of the benchmark `any_optimizer`."""

from benchmarks import any_optimizer


def test_under_mup_a_gated_block_learns_alike_at_every_width_under_lamb():
    table = any_optimizer.effects("gated", "lamb", widths=(32, 64, 256))
    assert len(table) == 12 and any_optimizer.misses(table).empty
    assert (table.effect_high - table.effect_low).median() < 0.4
    assert table.set_index("tensor").update_exponent["Dense_1/kernel"] == 1
