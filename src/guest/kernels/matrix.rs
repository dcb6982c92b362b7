//! Where a matrix is in the heap, and views of it that faer can take.

use std::ops::Range;

use faer::linalg::matmul::triangular::BlockStructure;
use faer::{MatMut, MatRef};

/// Which of its items count, by the numbers in js/numpy/kernels/matrices.js.
const PARTS: [BlockStructure; 7] = [
    BlockStructure::Rectangular,
    BlockStructure::TriangularLower,
    BlockStructure::TriangularUpper,
    BlockStructure::StrictTriangularLower,
    BlockStructure::StrictTriangularUpper,
    BlockStructure::UnitTriangularLower,
    BlockStructure::UnitTriangularUpper,
];

/// One that is not empty, and lies within its heap. All is counted in items.
#[derive(Clone)]
pub struct Matrix {
    pub rows: usize,
    pub columns: usize,
    pub part: BlockStructure,
    /// From its lowest item to its highest.
    pub span: Range<usize>,
    first: i64,
    row_stride: i64,
    column_stride: i64,
}

impl Matrix {
    /// `numbers` are its address, rows, columns, the bytes to the next row and to the next column, and its part.
    pub fn within<T>(heap: &[T], numbers: &[f64]) -> Option<Self> {
        let whole = |index: usize| {
            Some(numbers[index]).filter(|number| number.fract() == 0.0 && number.abs() <= f64::from(u32::MAX))
        };
        let count = |index| Some(whole(index)? as i64).filter(|count| (1..=i32::MAX.into()).contains(count));
        let width = size_of::<T>() as i64;
        let in_items = |index| Some(whole(index)? as i64).filter(|bytes| bytes % width == 0).map(|bytes| bytes / width);
        let (first, rows, columns) = (in_items(0)?, count(1)?, count(2)?);
        let (row_stride, column_stride) = (in_items(3)?, in_items(4)?);
        let part = *PARTS.get(usize::try_from(whole(5)? as i64).ok()?)?;

        let reaches = [(rows - 1) * row_stride, (columns - 1) * column_stride];
        let lowest = usize::try_from(first + reaches[0].min(0) + reaches[1].min(0)).ok()?;
        let highest = usize::try_from(first + reaches[0].max(0) + reaches[1].max(0)).ok()?;
        let (rows, columns, span) = (rows as usize, columns as usize, lowest..highest + 1);
        let is_valid = span.end <= heap.len() && (part.is_dense() || rows == columns);
        is_valid.then_some(Self { rows, columns, part, span, first, row_stride, column_stride })
    }

    pub fn len(&self) -> usize {
        self.rows * self.columns
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.span.start < other.span.end && other.span.start < self.span.end
    }

    /// The distance between its columns, if each is one run of items and they are in order.
    fn column_pitch(&self) -> Option<usize> {
        let pitch = if self.columns == 1 { self.rows } else { usize::try_from(self.column_stride).ok()? };
        let is_strided_vector = self.rows == 1 && pitch > 1;
        ((self.rows == 1 || self.row_stride == 1) && pitch >= self.rows && !is_strided_vector).then_some(pitch)
    }

    fn transposed(&self) -> Self {
        let (rows, columns, row_stride, column_stride) = (self.columns, self.rows, self.column_stride, self.row_stride);
        Self { rows, columns, row_stride, column_stride, ..self.clone() }
    }

    /// Whether it can be viewed where it is.
    pub fn is_plain(&self) -> bool {
        self.column_pitch().or_else(|| self.transposed().column_pitch()).is_some()
    }

    /// `items` are those of its span. None unless it is plain.
    pub fn view<'a, T>(&self, items: &'a [T]) -> Option<MatRef<'a, T>> {
        let by_columns = |matrix: &Self| {
            let pitch = matrix.column_pitch()?;
            Some(MatRef::from_column_major_slice_with_stride(items, matrix.rows, matrix.columns, pitch))
        };
        by_columns(self).or_else(|| Some(by_columns(&self.transposed())?.transpose()))
    }

    pub fn view_mut<'a, T>(&self, items: &'a mut [T]) -> Option<MatMut<'a, T>> {
        Some(match self.column_pitch() {
            Some(pitch) => MatMut::from_column_major_slice_with_stride_mut(items, self.rows, self.columns, pitch),
            None => {
                let pitch = self.transposed().column_pitch()?;
                MatMut::from_column_major_slice_with_stride_mut(items, self.columns, self.rows, pitch).transpose_mut()
            }
        })
    }

    /// The index of each item in the heap, column by column.
    fn places(&self) -> impl Iterator<Item = usize> {
        let Self { rows, columns, first, row_stride, column_stride, .. } = *self;
        (0..columns as i64).flat_map(move |column| {
            (0..rows as i64).map(move |row| (first + column * column_stride + row * row_stride) as usize)
        })
    }

    /// Its items, column by column.
    pub fn copy_from<T: Copy>(&self, heap: &[T]) -> Option<Vec<T>> {
        let mut items = Vec::new();
        items.try_reserve_exact(self.len()).ok()?;
        match self.column_pitch() {
            Some(pitch) => heap[self.span.clone()].chunks(pitch).for_each(|column| items.extend(&column[..self.rows])),
            None => self.places().for_each(|place| items.push(heap[place])),
        }
        Some(items)
    }

    pub fn copy_into<T: Copy>(&self, heap: &mut [T], items: &[T]) {
        self.places().enumerate().for_each(|(index, place)| heap[place] = items[index]);
    }
}
