//! The arrays that receive an operation's results, which the caller may provide.

use crate::base::{Result, ensure, fail};
use crate::execution::{Backend, Executor};
use crate::tensor::{NumericType, ShapeDisplay, Tensor};
use crate::transfer;

/// Whether an operation computes a result, and where it stores it.
#[derive(Clone, Copy)]
pub enum OutputRequest<'a> {
    Skip,
    Allocate,
    Into(&'a Tensor),
}

impl<'a> From<Option<&'a Tensor>> for OutputRequest<'a> {
    fn from(out: Option<&'a Tensor>) -> Self {
        out.map_or(Self::Allocate, Self::Into)
    }
}

/// Checks that the caller's arrays in `outputs` overlap neither each other nor the named `inputs`.
pub fn ensure_disjoint_outputs<'a>(
    outputs: &[OutputRequest<'a>],
    inputs: impl Iterator<Item = (&'a str, &'a Tensor)> + Clone,
) -> Result {
    let arrays = outputs.iter().filter_map(|output| match output {
        OutputRequest::Into(array) if array.len() > 0 => Some(("another output", *array)),
        _ => None,
    });
    for (position, (_, output)) in arrays.clone().enumerate() {
        for (name, array) in inputs.clone().chain(arrays.clone().take(position)) {
            ensure!(
                array.len() == 0 || !output.overlaps(array),
                ValueError,
                "an output array overlaps {name}; it must be separate memory"
            );
        }
    }
    Ok(())
}

impl OutputRequest<'_> {
    /// Returns the array for the gradient of `input_name`, unless that is skipped.
    pub(super) fn resolve_gradient(
        self,
        executor: &Executor,
        input_name: &str,
        float_type: NumericType,
        shape: &[i64],
    ) -> Result<Option<Tensor>> {
        let out = match self {
            Self::Skip => return Ok(None),
            Self::Allocate => None,
            Self::Into(out) => Some(out),
        };
        let output = resolve_output(executor, out, float_type, shape);
        output
            .map(Some)
            .map_err(|error| error.with_prefix(format_args!("the gradient of {input_name}")))
    }
}

/// Validates and returns `out`, or allocates an array if it is `None`.
pub fn resolve_output(
    executor: &Executor,
    out: Option<&Tensor>,
    float_type: NumericType,
    shape: &[i64],
) -> Result<Tensor> {
    let (dtype, device) = (float_type.to_dtype(), executor.get_device());
    let Some(out) = out else { return Tensor::empty(executor, dtype, shape) };
    ensure!(
        out.dtype == dtype,
        TypeError,
        "out has dtype {}, but the result has {dtype}",
        out.dtype
    );
    ensure!(
        *out.shape == *shape,
        ValueError,
        "out has shape {}, but the result has {}",
        ShapeDisplay(&out.shape),
        ShapeDisplay(shape)
    );
    let is_aligned = out.address.is_multiple_of(16) || out.len() == 0;
    ensure!(
        out.is_writable && out.is_dense() && is_aligned && out.get_device() == device,
        ValueError,
        "out must be writable, contiguous, aligned to 16 bytes and on {device}"
    );
    if let Backend::Cuda(stream) = executor.get_backend() {
        out.retain_for_write(stream)?;
    }
    Ok(out.clone())
}

/// Returns the element type of the argument `name`, which must be a float type.
pub fn get_float_type(name: &str, array: &Tensor) -> Result<NumericType> {
    let Some(float_type) = NumericType::from_float_dtype(array.dtype) else {
        fail!(
            TypeError,
            "{name} has dtype {}; it must be float16, bfloat16, float32 or float64",
            array.dtype
        );
    };
    ensure!(!array.shape.is_empty(), ValueError, "{name} is a scalar; it needs an axis of rows");
    Ok(float_type)
}

/// Validates the gradient of a result of `shape`. Returns it as a contiguous array whose accumulator
/// type is that of `feature_type`.
pub fn convert_grad(
    executor: &Executor,
    grad: &Tensor,
    shape: &[i64],
    feature_type: NumericType,
) -> Result<Tensor> {
    ensure!(
        *grad.shape == *shape,
        ValueError,
        "grad has shape {}, but the result has {}",
        ShapeDisplay(&grad.shape),
        ShapeDisplay(shape)
    );
    let accumulator_type = feature_type.get_accumulator_type();
    let grad_type = NumericType::from_float_dtype(grad.dtype)
        .filter(|grad_type| grad_type.get_accumulator_type() == accumulator_type);
    transfer::to_floats(executor, "grad", grad, grad_type.unwrap_or(accumulator_type))
}

/// `output` comes from `resolve_output`, or is a slice of the rows of such an array.
pub fn fill_zeros(executor: &Executor, output: &Tensor) -> Result {
    // SAFETY: the array is dense and writable, and on a GPU the stream retains it.
    unsafe {
        match executor.get_backend() {
            _ if output.len() == 0 => {}
            Backend::Cpu => output.as_elements_mut::<u8>().fill(0),
            Backend::Cuda(stream) => stream.fill_zeros(output.address, output.get_size_bytes())?,
        }
    }
    Ok(())
}

/// Zeroes the rows of `output` from `row_count` on, and returns the rows before them.
pub fn take_leading_rows(executor: &Executor, output: &Tensor, row_count: usize) -> Result<Tensor> {
    fill_zeros(executor, &output.slice_rows(row_count..output.shape[0] as usize))?;
    Ok(output.slice_rows(0..row_count))
}

/// Fills `output` with `compute`, which can write only arrays of `float_type`.
pub fn write_as_type(
    executor: &Executor,
    output: &Tensor,
    float_type: NumericType,
    compute: impl FnOnce(&Tensor) -> Result,
) -> Result {
    if output.get_float_type() == float_type {
        return compute(output);
    }
    let values = Tensor::empty(executor, float_type.to_dtype(), &output.shape)?;
    compute(&values)?;
    transfer::cast_floats_into(executor, &values, output)
}

/// Fills `output` with `compute`, which can write any array with the accumulator type of `input`.
pub fn write_accumulated(
    executor: &Executor,
    output: &Tensor,
    input: &Tensor,
    compute: impl FnOnce(&Tensor) -> Result,
) -> Result {
    let accumulator_type = input.get_float_type().get_accumulator_type();
    if output.get_float_type().get_accumulator_type() == accumulator_type {
        return compute(output);
    }
    write_as_type(executor, output, accumulator_type, compute)
}
