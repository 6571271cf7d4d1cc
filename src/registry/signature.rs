//! Wraps a typed Rust function as an entry of the function table.

use super::convert::FromArg;
use super::value::PackedValue;
use crate::base::{Error, Result, ensure, shorten_message};

/// One parameter of a `Signature`.
pub struct Parameter {
    name: &'static str,
    type_name: String,
    is_optional: bool,
}

impl Parameter {
    pub fn new<'a, T: FromArg<'a>>(name: &'static str) -> Self {
        Self { name, type_name: T::describe_type(), is_optional: T::IS_OPTIONAL }
    }
}

/// An operation's parameters, for its documentation and its error messages.
pub struct Signature {
    pub name: &'static str,
    /// Such as `(table: tensor, index: tensor) -> tensor`.
    pub text: String,
    parameter_names: Vec<&'static str>,
    required_count: usize,
}

impl Signature {
    pub fn new(name: &'static str, parameters: &[Parameter], result: &str) -> Self {
        let describe_parameter = |parameter: &Parameter| {
            format!(
                "{}{}: {}",
                parameter.name,
                if parameter.is_optional { "?" } else { "" },
                parameter.type_name
            )
        };
        let text = format!(
            "({}) -> {result}",
            parameters.iter().map(describe_parameter).collect::<Vec<_>>().join(", ")
        );
        let required_count = parameters
            .iter()
            .rposition(|parameter| !parameter.is_optional)
            .map_or(0, |last| last + 1);
        Self {
            name,
            text,
            parameter_names: parameters.iter().map(|parameter| parameter.name).collect(),
            required_count,
        }
    }

    #[inline]
    pub fn validate_argument_count(&self, count: usize) -> Result {
        let Self { name, required_count, .. } = self;
        let max_count = self.parameter_names.len();
        ensure!(
            count >= *required_count,
            TypeError,
            "{name} takes at least {required_count} arguments ({}), got {count}",
            self.parameter_names[..*required_count].join(", ")
        );
        ensure!(
            count <= max_count,
            TypeError,
            "{name} takes at most {max_count} arguments ({}), got {count}",
            self.parameter_names.join(", ")
        );
        Ok(())
    }

    /// Converts the argument at `position`, and increments `position`. A missing argument is none.
    #[inline(always)]
    pub fn convert_next_argument<'a, T: FromArg<'a>>(
        &self,
        args: &'a [PackedValue],
        position: &mut usize,
    ) -> Result<T> {
        *position += 1;
        let packed = args.get(*position - 1).unwrap_or(&PackedValue::NONE);
        T::from_arg(packed).map_err(|error| self.add_parameter_context::<T>(*position - 1, error))
    }

    /// Adds the parameter's and the function's names to `error`. An option's error already has its
    /// key, which is the name that callers know.
    #[cold]
    fn add_parameter_context<'a, T: FromArg<'a>>(&self, position: usize, error: Error) -> Error {
        let Self { name, parameter_names, .. } = self;
        let prefix = if T::IS_OPTION_SET {
            String::new()
        } else {
            format!("{}: ", parameter_names[position])
        };
        Error::new(error.get_status(), shorten_message(format!("{prefix}{error}, in {name}")))
    }
}

/// `operation!(table, name, summary, function(argument: Type, ..) -> "result")` registers
/// `fn function(&Context, argument: Type, ..) -> impl IntoValue`.
macro_rules! operation {
    ($table:expr, $name:literal, $summary:literal, $function:ident($($argument:ident: $type:ty),*) -> $result:literal) => {{
        use $crate::registry::{IntoValue, Signature};
        let parameters = [$($crate::registry::Parameter::new::<$type>(stringify!($argument))),*];
        let signature = Signature::new($name, &parameters, $result);
        $table.register_builtin($name, signature.text.clone(), $summary, move |context, args| {
            signature.validate_argument_count(args.len())?;
            let _position = &mut 0;
            $function(context, $(signature.convert_next_argument::<$type>(args, _position)?),*).into_value()
        })
    }};
}

pub(crate) use operation;
