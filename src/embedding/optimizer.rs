//! Validates each optimizer's hyperparameters, and derives the coefficients of a step from them.

use super::params::{OptimizerKind, UpdateRule};
use crate::base::{Result, ensure};

pub struct SgdSettings {
    pub learning_rate: f64,
    pub is_maximizing: bool,
}

pub struct AdagradSettings {
    pub sgd: SgdSettings,
    /// The number of this step, from 1.
    pub step: i64,
    pub learning_rate_decay: f64,
    pub epsilon: f64,
}

pub struct AdamSettings {
    pub sgd: SgdSettings,
    /// The number of this step, from 1.
    pub step: i64,
    pub betas: [f64; 2],
    pub epsilon: f64,
}

fn validate_non_negative(name: &str, value: f64) -> Result<f64> {
    let is_valid = value.is_finite() && value >= 0.0;
    ensure!(is_valid, ValueError, "{name} is {value}; it must be finite and not negative");
    Ok(value)
}

fn validate_step(step: i64) -> Result<f64> {
    ensure!(step >= 1, ValueError, "step is {step}; steps are numbered from 1");
    Ok(step as f64)
}

impl SgdSettings {
    pub fn to_rule(&self) -> Result<UpdateRule> {
        Ok(UpdateRule {
            kind: OptimizerKind::Sgd,
            gradient_sign: if self.is_maximizing { -1.0 } else { 1.0 },
            step_size: validate_non_negative("lr", self.learning_rate)?,
            average_weights: [0.0; 2],
            epsilon: 0.0,
        })
    }
}

impl AdagradSettings {
    pub fn to_rule(&self) -> Result<UpdateRule> {
        let sgd = self.sgd.to_rule()?;
        let decay = validate_non_negative("lr_decay", self.learning_rate_decay)?;
        Ok(UpdateRule {
            kind: OptimizerKind::Adagrad,
            step_size: sgd.step_size / (1.0 + (validate_step(self.step)? - 1.0) * decay),
            epsilon: validate_non_negative("eps", self.epsilon)?,
            ..sgd
        })
    }
}

impl AdamSettings {
    pub fn to_rule(&self) -> Result<UpdateRule> {
        let (sgd, step, betas) = (self.sgd.to_rule()?, validate_step(self.step)?, self.betas);
        ensure!(
            betas.iter().all(|beta| (0.0..1.0).contains(beta)),
            ValueError,
            "betas is {betas:?}; each must be at least 0 and below 1"
        );
        let [first_correction, second_correction] = betas.map(|beta| 1.0 - beta.powf(step));
        Ok(UpdateRule {
            kind: OptimizerKind::Adam,
            step_size: sgd.step_size * second_correction.sqrt() / first_correction,
            average_weights: betas.map(|beta| 1.0 - beta),
            epsilon: validate_non_negative("eps", self.epsilon)?,
            ..sgd
        })
    }
}
