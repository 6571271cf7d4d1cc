//! Converts to floats on the CPU.

use crate::parallel::Chunks;
use crate::tensor::{
    AccumulatorFloat, FloatElement, IndexArray, IndexElement, NumericType, Tensor, with_float,
    with_ids,
};
use half::f16;
use half::slice::HalfFloatSliceExt;

const ELEMENTS_PER_TASK: usize = 1 << 17;

pub fn cast_integers(input: &IndexArray, output: &mut [f64]) {
    with_ids!(input.as_slice(), |input| {
        Chunks::new(input.len(), ELEMENTS_PER_TASK).for_each_mut(output, |range, output| {
            for (float, integer) in output.iter_mut().zip(&input[range]) {
                *float = integer.to_i64() as f64;
            }
        });
    });
}

/// The tensors are as `cast_floats_into` requires.
pub fn cast_floats(input: &Tensor, output: &Tensor) {
    with_float!(input.get_float_type(), |Input| {
        with_float!(output.get_float_type(), |Output| {
            // SAFETY: `output` does not overlap `input`, and only this call accesses it.
            let output = unsafe { output.as_elements_mut() };
            cast_float_slice::<Input, Output>(input.as_elements(), output)
        })
    });
}

fn cast_float_slice<Input: FloatElement, Output: FloatElement>(
    input: &[Input],
    output: &mut [Output],
) {
    Chunks::new(input.len(), ELEMENTS_PER_TASK).for_each_mut(output, |range, output| {
        let types = (Input::NUMERIC_TYPE, Output::NUMERIC_TYPE);
        // The slice conversion uses the CPU's vector instructions for float16.
        if types == (NumericType::Float16, NumericType::Float32) {
            let input: &[f16] = bytemuck::cast_slice(&input[range]);
            return input.convert_to_f32_slice(bytemuck::cast_slice_mut(output));
        }
        for (converted, value) in output.iter_mut().zip(&input[range]) {
            let value = value.to_accumulator().to_f64();
            *converted = Output::from_accumulator(AccumulatorFloat::from_f64(value));
        }
    });
}
