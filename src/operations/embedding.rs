//! The `embedding` namespace: sparse optimizer steps on the rows of an embedding table.

use crate::base::Result;
use crate::embedding::{AdagradSettings, AdamSettings, SgdSettings, update_rows};
use crate::execution::Context;
use crate::registry::{FunctionTable, operation, options};
use crate::tensor::Tensor;

options!(SgdOptions { lr: f64 = 1e-3, maximize: bool = false });
options!(AdagradOptions {
    lr: f64 = 1e-2,
    lr_decay: f64 = 0.0,
    eps: f64 = 1e-10,
    maximize: bool = false,
});
options!(AdamOptions {
    lr: f64 = 1e-3,
    beta1: f64 = 0.9,
    beta2: f64 = 0.999,
    eps: f64 = 1e-8,
    maximize: bool = false,
});

pub fn register_functions(table: &FunctionTable) {
    operation!(table, "embedding._CAPI_ApplySgd", "Sums the `gradients` of each distinct `index`, and applies an SGD step to those rows of the float32 `table`.",
        apply_sgd(table: &Tensor, index: &Tensor, gradients: &Tensor, options: SgdOptions) -> "none");
    operation!(table, "embedding._CAPI_ApplyAdagrad", "As `embedding._CAPI_ApplySgd`, for Adagrad. It also updates `sum`. `step` counts from 1.",
        apply_adagrad(table: &Tensor, index: &Tensor, gradients: &Tensor, sum: &Tensor, step: i64, options: AdagradOptions) -> "none");
    operation!(table, "embedding._CAPI_ApplyAdam", "As `embedding._CAPI_ApplySgd`, for sparse Adam. It also updates `exp_avg` and `exp_avg_sq`. `step` counts from 1.",
        apply_adam(table: &Tensor, index: &Tensor, gradients: &Tensor, exp_avg: &Tensor, exp_avg_sq: &Tensor, step: i64, options: AdamOptions) -> "none");
}

fn apply_sgd(
    context: &Context,
    table: &Tensor,
    index: &Tensor,
    gradients: &Tensor,
    options: SgdOptions,
) -> Result {
    let settings = SgdSettings { learning_rate: options.lr, is_maximizing: options.maximize };
    update_rows(context, settings.to_rule()?, &[("table", table)], index, gradients)
}

fn apply_adagrad(
    context: &Context,
    table: &Tensor,
    index: &Tensor,
    gradients: &Tensor,
    sum: &Tensor,
    step: i64,
    options: AdagradOptions,
) -> Result {
    let settings = AdagradSettings {
        sgd: SgdSettings { learning_rate: options.lr, is_maximizing: options.maximize },
        step,
        learning_rate_decay: options.lr_decay,
        epsilon: options.eps,
    };
    update_rows(context, settings.to_rule()?, &[("table", table), ("sum", sum)], index, gradients)
}

#[allow(clippy::too_many_arguments)]
fn apply_adam(
    context: &Context,
    table: &Tensor,
    index: &Tensor,
    gradients: &Tensor,
    exp_avg: &Tensor,
    exp_avg_sq: &Tensor,
    step: i64,
    options: AdamOptions,
) -> Result {
    let settings = AdamSettings {
        sgd: SgdSettings { learning_rate: options.lr, is_maximizing: options.maximize },
        step,
        betas: [options.beta1, options.beta2],
        epsilon: options.eps,
    };
    let tables = [("table", table), ("exp_avg", exp_avg), ("exp_avg_sq", exp_avg_sq)];
    update_rows(context, settings.to_rule()?, &tables, index, gradients)
}
