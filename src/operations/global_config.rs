//! The `global_config` namespace: process-wide settings, and DGL's accessors for `spmm.tuned`.

use crate::base::config::{self, ConfigValue, SPMM_TUNED};
use crate::base::{Result, fail};
use crate::execution::Context;
use crate::registry::{FromArg, FunctionTable, IntoValue, Value, ValueView, operation, value_map};
use std::num::NonZero;

impl<'a> FromArg<'a> for ConfigValue<'a> {
    fn describe_type() -> String {
        "bool | int | string".into()
    }

    fn from_view(view: ValueView<'a>) -> Result<Option<Self>> {
        Ok(match view {
            ValueView::Bool(flag) => Some(Self::Bool(flag)),
            ValueView::Int(integer) => Some(Self::Integer(integer)),
            ValueView::String(string) => Some(Self::String(string)),
            _ => None,
        })
    }
}

impl IntoValue for ConfigValue<'_> {
    fn into_value(self) -> Result<Value> {
        match self {
            Self::Bool(flag) => flag.into_value(),
            Self::Integer(integer) => integer.into_value(),
            Self::String(string) => string.into_value(),
        }
    }
}

pub fn register_functions(table: &FunctionTable) {
    operation!(table, "global_config._CAPI_Get", "Returns the value of the setting `key`.",
        get_setting(key: &str) -> "bool | int | string");
    operation!(table, "global_config._CAPI_Set", "Changes a setting for the whole process.",
        set_setting(key: &str, value: ConfigValue) -> "none");
    operation!(table, "global_config._CAPI_List", "Lists all settings, with their values and environment variables.",
        list_settings() -> "list[{key, value, variable, summary}]");
    operation!(table, "global_config._CAPI_DivideThreads",
        "Divides the default of `threads` by `rank_count`, or by the local rank count that a launcher's environment gives.",
        divide_threads(rank_count: i64) -> "none");
    operation!(table, "global_config._CAPI_DGLConfigSetLibxsmm", "Sets `spmm.tuned`.",
        set_tuned(flag: bool) -> "none");
    operation!(table, "global_config._CAPI_DGLConfigGetLibxsmm", "Returns `spmm.tuned`.",
        get_tuned() -> "bool");
}

fn get_setting(_: &Context, key: &str) -> Result<ConfigValue<'static>> {
    Ok(config::find_key(key)?.get_value())
}

fn set_setting(_: &Context, key: &str, value: ConfigValue) -> Result {
    config::find_key(key)?.set_value(value).map(|()| super::device::apply_cache_limits())
}

fn divide_threads(_: &Context, rank_count: i64) -> Result {
    let Some(rank_count) = usize::try_from(rank_count).ok().and_then(NonZero::new) else {
        fail!(ValueError, "rank_count is {rank_count}; it must be 1 or more")
    };
    config::divide_threads(rank_count);
    Ok(())
}

fn list_settings(_: &Context) -> Vec<Result<Value>> {
    let describe_setting = |key: &&config::ConfigKey| {
        value_map! {
            "key": key.name,
            "value": key.get_value(),
            "variable": key.get_environment_variable(),
            "summary": key.summary,
        }
    };
    config::KEYS.iter().map(describe_setting).collect()
}

fn set_tuned(_: &Context, flag: bool) -> Result {
    SPMM_TUNED.set_value(ConfigValue::Bool(flag))
}

fn get_tuned(_: &Context) -> ConfigValue<'static> {
    SPMM_TUNED.get_value()
}
