//! Locates a matrix in the heap (WebAssembly's memory), and makes the views of it that products.rs passes to faer.

use std::ops::Range;

use faer::linalg::matmul::triangular::BlockStructure;
use faer::{MatMut, MatRef};

/// The parts of a matrix that an operation can use, by their numbers in js/numpy/kernels/matrices.js.
const PARTS: [BlockStructure; 7] = [
    BlockStructure::Rectangular,
    BlockStructure::TriangularLower,
    BlockStructure::TriangularUpper,
    BlockStructure::StrictTriangularLower,
    BlockStructure::StrictTriangularUpper,
    BlockStructure::UnitTriangularLower,
    BlockStructure::UnitTriangularUpper,
];

/// A matrix that is not empty and lies within its heap. Positions and strides are counted in items, not bytes.
#[derive(Clone)]
pub struct Matrix {
    pub rows: usize,
    pub columns: usize,
    /// Which items the operation uses: all of them, or a triangle.
    pub part: BlockStructure,
    /// The heap's indices from the matrix's lowest item to its highest.
    pub span: Range<usize>,
    /// The index of the item in row 0 and column 0.
    first: i64,
    row_stride: i64,
    column_stride: i64,
}

impl Matrix {
    /// Returns the matrix that `numbers` describe, or `None` unless it is valid and lies within `heap`. `numbers` are
    /// the address, the rows, the columns, the bytes to the next row and to the next column, and an index into
    /// [`PARTS`].
    pub fn within<T>(heap: &[T], numbers: &[f64]) -> Option<Self> {
        let integer_at = |index: usize| {
            Some(numbers[index]).filter(|number| number.fract() == 0.0 && number.abs() <= f64::from(u32::MAX))
        };
        let count = |index| Some(integer_at(index)? as i64).filter(|count| (1..=i32::MAX.into()).contains(count));
        let width = size_of::<T>() as i64;
        let in_items =
            |index| Some(integer_at(index)? as i64).filter(|bytes| bytes % width == 0).map(|bytes| bytes / width);
        let (first, rows, columns) = (in_items(0)?, count(1)?, count(2)?);
        let (row_stride, column_stride) = (in_items(3)?, in_items(4)?);
        let part = *PARTS.get(usize::try_from(integer_at(5)? as i64).ok()?)?;

        let extents = [(rows - 1) * row_stride, (columns - 1) * column_stride];
        let lowest = usize::try_from(first + extents[0].min(0) + extents[1].min(0)).ok()?;
        let highest = usize::try_from(first + extents[0].max(0) + extents[1].max(0)).ok()?;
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

    /// Returns the distance between columns, if each column is contiguous and the columns are in ascending order.
    fn column_pitch(&self) -> Option<usize> {
        let pitch = if self.columns == 1 { self.rows } else { usize::try_from(self.column_stride).ok()? };
        let is_strided_vector = self.rows == 1 && pitch > 1;
        ((self.rows == 1 || self.row_stride == 1) && pitch >= self.rows && !is_strided_vector).then_some(pitch)
    }

    fn transposed(&self) -> Self {
        let (rows, columns, row_stride, column_stride) = (self.columns, self.rows, self.column_stride, self.row_stride);
        Self { rows, columns, row_stride, column_stride, ..self.clone() }
    }

    /// Returns whether faer can take the matrix where it is, without a copy.
    pub fn can_view_in_place(&self) -> bool {
        self.column_pitch().or_else(|| self.transposed().column_pitch()).is_some()
    }

    /// Returns a view of `items`, which are the heap's items in `span`, or `None` unless [`Self::can_view_in_place`].
    pub fn view<'a, T>(&self, items: &'a [T]) -> Option<MatRef<'a, T>> {
        let by_columns = |matrix: &Self| {
            let pitch = matrix.column_pitch()?;
            Some(MatRef::from_column_major_slice_with_stride(items, matrix.rows, matrix.columns, pitch))
        };
        by_columns(self).or_else(|| Some(by_columns(&self.transposed())?.transpose()))
    }

    /// As [`Self::view`], for writing.
    pub fn view_mut<'a, T>(&self, items: &'a mut [T]) -> Option<MatMut<'a, T>> {
        Some(match self.column_pitch() {
            Some(pitch) => MatMut::from_column_major_slice_with_stride_mut(items, self.rows, self.columns, pitch),
            None => {
                let pitch = self.transposed().column_pitch()?;
                MatMut::from_column_major_slice_with_stride_mut(items, self.columns, self.rows, pitch).transpose_mut()
            }
        })
    }

    /// Returns the index of each item in the heap, column by column.
    fn indices(&self) -> impl Iterator<Item = usize> {
        let Self { rows, columns, first, row_stride, column_stride, .. } = *self;
        (0..columns as i64).flat_map(move |column| {
            (0..rows as i64).map(move |row| (first + column * column_stride + row * row_stride) as usize)
        })
    }

    /// Returns a copy of the matrix's items, column by column, or `None` if there is no memory for it.
    pub fn copy_from<T: Copy>(&self, heap: &[T]) -> Option<Vec<T>> {
        let mut items = Vec::new();
        items.try_reserve_exact(self.len()).ok()?;
        match self.column_pitch() {
            Some(pitch) => heap[self.span.clone()].chunks(pitch).for_each(|column| items.extend(&column[..self.rows])),
            None => self.indices().for_each(|position| items.push(heap[position])),
        }
        Some(items)
    }

    /// Writes `items`, which are in the order of [`Self::copy_from`], to the matrix.
    pub fn copy_into<T: Copy>(&self, heap: &mut [T], items: &[T]) {
        self.indices().enumerate().for_each(|(index, position)| heap[position] = items[index]);
    }
}
