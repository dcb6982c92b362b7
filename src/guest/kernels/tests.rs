//! Checks the native kernels against plain loops, and that invalid arguments never make them write outside their
//! memory.

use bytemuck::{cast_slice, cast_slice_mut};

use super::*;

const LEN: usize = 4096;
/// Items around the heap, which must never change.
const MARGIN: usize = 512;

fn extreme_number(random: &mut fastrand::Rng) -> f64 {
    let choices =
        [0.0, 1.0, -8.0, 0.5, 8.0, 32760.0, 32768.0, 2147483647.0, 4294967288.0, -4294967288.0, 1e300, f64::NAN];
    choices[random.usize(..choices.len())]
}

fn matrix(random: &mut fastrand::Rng, rows: usize, columns: usize) -> [f64; 6] {
    let mut stride = |dense: usize| {
        8.0 * [1, 1, 1, dense as i64, dense as i64 + 3, 0, -1, -(dense as i64)][random.usize(..8)] as f64
    };
    let (row_stride, column_stride) = (stride(columns), stride(rows));
    [8.0 * random.usize(..LEN) as f64, rows as f64, columns as f64, row_stride, column_stride, 0.0]
}

fn position(matrix: &[f64], row: usize, column: usize) -> usize {
    ((matrix[0] + row as f64 * matrix[3] + column as f64 * matrix[4]) / 8.0) as usize
}

fn memory(random: &mut fastrand::Rng) -> Vec<f64> {
    (0..LEN + 2 * MARGIN).map(|_| f64::from(random.i8(..))).collect()
}

#[test]
fn a_product_is_right_for_any_strides_and_overlap() {
    let (mut random, mut done) = (fastrand::Rng::with_seed(19), 0);
    for _ in 0..3000 {
        let before = memory(&mut random);
        let [rows, inner, columns] = [0; 3].map(|_| random.usize(1..24));
        let [out, left, right] =
            [(rows, columns), (rows, inner), (inner, columns)].map(|(m, n)| matrix(&mut random, m, n));
        let (mut heap, mut expected, beta) = (before.clone(), before.clone(), f64::from(random.u8(..3)));
        let description = [&[8.0, 2.0, beta][..], &out, &left, &right].concat();
        if multiply(cast_slice_mut(&mut heap), cast_slice(&description)).is_some() {
            done += 1;
            for (column, row) in (0..columns).flat_map(|column| (0..rows).map(move |row| (column, row))) {
                let sum: f64 =
                    (0..inner).map(|k| before[position(&left, row, k)] * before[position(&right, k, column)]).sum();
                expected[position(&out, row, column)] = 2.0 * sum + beta * before[position(&out, row, column)];
            }
        }
        assert!(heap == expected, "{description:?}");
    }
    assert!(done > 2000);
}

#[test]
fn nothing_outside_the_heap_is_touched_and_a_refusal_changes_nothing() {
    let (mut random, mut done) = (fastrand::Rng::with_seed(20), 0);
    let before = memory(&mut random);
    for round in 0..20_000 {
        let order = random.usize(1..20);
        let mut description = if round % 4 == 0 { vec![8.0, 1.0, 0.0] } else { vec![8.0, 1.0] };
        for _ in 0..description.len() {
            description.extend(&matrix(&mut random, order, order)[..5]);
            description.push(f64::from(random.u8(..8)));
        }
        description[0] = [4.0, 8.0][random.usize(..2)];
        for _ in 0..random.usize(..3) {
            let index = random.usize(..description.len());
            description[index] = extreme_number(&mut random);
        }
        let [start, len, indices] = [0; 3].map(|_| extreme_number(&mut random) as u32 as usize);
        let kind = ["f4", "f8", "i4", "u8", "x8", ""][random.usize(..6)];

        let mut after = before.clone();
        let heap = cast_slice_mut(&mut after[MARGIN..MARGIN + LEN]);
        let outcome = match round % 4 {
            0 => multiply(heap, cast_slice(&description)),
            1 => solve(heap, cast_slice(&description)),
            2 => sort(heap, kind, start, len),
            _ => argsort(heap, kind, start, len, indices),
        };
        done += usize::from(outcome.is_some());
        assert!(after[..MARGIN] == before[..MARGIN] && after[MARGIN + LEN..] == before[MARGIN + LEN..]);
        assert!(outcome.is_some() || after == before);
    }
    assert!(done > 1000);
}
