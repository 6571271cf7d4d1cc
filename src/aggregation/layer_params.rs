//! The parameters that both back ends take for the fused row sums, SDDMM and the edge softmax.
//!
//! Every array is on the executor's device, and all of one call have the same accumulator type. On
//! a GPU, `csc` may be padded or invalid. On the CPU it is neither.

use super::params::DenseMatrix;
use crate::graph::Csc;
use crate::tensor::{IndexArray, Tensor};

/// What `RowSumParams` computes. The gradients take the transposed matrix, and the gradient of the
/// forward output as `input`.
#[repr(u64)]
#[derive(Clone, Copy, PartialEq)]
pub enum RowSumMode {
    /// An output row is the sum of the row's sources, the row's own features, and then padding.
    WithRoot,
    WithRootGradient,
    /// An output row has, for each head, the sum of the row's sources with that head's weights.
    SharedHeads,
    /// `input` has a row for each head of each forward row.
    SharedHeadsGradient,
}

/// The options of `RowSumMode::WithRoot` and of its gradient.
#[derive(Clone, Copy, Default)]
pub struct RootOptions {
    pub is_mean: bool,
    /// Whether the features pass through ReLU as they are read.
    pub applies_relu: bool,
    /// Whether the first column of the padding is 1 instead of 0.
    pub has_ones_column: bool,
}

pub struct RowSumParams<'a> {
    pub mode: RowSumMode,
    pub csc: &'a Csc,
    pub input: &'a DenseMatrix,
    /// The features of one source.
    pub width: usize,
    pub root: RootOptions,
    /// For `WithRootGradient`: the forward pass's features and offsets.
    pub activations: Option<&'a DenseMatrix>,
    pub forward_indptr: Option<&'a IndexArray>,
    /// For shared heads: `(edges, heads)` in the accumulator type, in the forward edge order.
    pub weights: Option<&'a Tensor>,
}

impl<'a> RowSumParams<'a> {
    pub fn new(mode: RowSumMode, csc: &'a Csc, input: &'a DenseMatrix, width: usize) -> Self {
        let root = RootOptions::default();
        Self {
            mode,
            csc,
            input,
            width,
            root,
            activations: None,
            forward_indptr: None,
            weights: None,
        }
    }

    pub fn count_heads(&self) -> usize {
        self.weights.map_or(1, |weights| weights.shape[1] as usize)
    }

    /// Returns the rows of `input` for each column of `csc`.
    pub fn count_rows_per_column(&self) -> usize {
        if self.mode == RowSumMode::SharedHeadsGradient { self.count_heads() } else { 1 }
    }

    pub fn count_columns(&self) -> usize {
        self.input.count_sources() / self.count_rows_per_column()
    }
}

/// How SDDMM combines the rows of an edge's endpoints.
#[repr(u64)]
#[derive(Clone, Copy, PartialEq)]
pub enum SddmmOp {
    /// One dot product for each head.
    Dot,
    Add,
    Mul,
}

/// The output has a row for each edge.
pub struct SddmmParams<'a> {
    pub csc: &'a Csc,
    /// As wide as `destinations`, or as one of its heads, which then all share it.
    pub sources: &'a DenseMatrix,
    pub destinations: &'a DenseMatrix,
    pub operation: SddmmOp,
    /// 1 unless `operation` is `Dot`.
    pub head_count: usize,
}

impl SddmmParams<'_> {
    pub fn get_head_width(&self) -> usize {
        self.destinations.count_features() / self.head_count
    }

    /// Returns the distance in features between the heads of a source.
    pub fn get_source_head_stride(&self) -> usize {
        let head_width = self.get_head_width();
        if self.sources.count_features() == head_width { 0 } else { head_width }
    }
}

/// Dropout of the softmax's results, which is a pure function of `seed` and an element's index.
pub struct Dropout {
    /// One element. It is an array so that each replay of a CUDA graph can have another value.
    pub seed: IndexArray,
    /// An element is dropped if 32 random bits are below this.
    pub threshold: u64,
    /// The factor of the other elements.
    pub scale: f64,
}

/// The gradient of a softmax's weights, which is an input, and of its scores, which is an output.
#[derive(Clone, Copy)]
pub struct SoftmaxGradients<'a> {
    pub weights: &'a Tensor,
    pub scores: &'a Tensor,
}

/// Computes `weights = dropout(softmax(leaky_relu(scores)))` over each row's edges, its gradient, or
/// both. The arrays are contiguous, of shape `(edges, heads)`, in an accumulator type.
pub struct SoftmaxParams<'a> {
    pub csc: &'a Csc,
    pub scores: &'a Tensor,
    pub weights: Option<&'a Tensor>,
    pub gradients: Option<SoftmaxGradients<'a>>,
    pub negative_slope: f64,
    /// Whether each row's last edge is a self-loop. Its other self-loops then get the weight 0.
    pub has_appended_self_loops: bool,
    pub dropout: Option<&'a Dropout>,
}

impl<'a> SoftmaxParams<'a> {
    /// Returns the parameters of a plain softmax, without outputs.
    pub fn new(csc: &'a Csc, scores: &'a Tensor) -> Self {
        Self {
            csc,
            scores,
            weights: None,
            gradients: None,
            negative_slope: 1.0,
            has_appended_self_loops: false,
            dropout: None,
        }
    }

    pub fn count_heads(&self) -> usize {
        self.scores.shape[1] as usize
    }
}
