//! The table of functions by name. An entry is never removed, so a function handle stays valid.

use super::value::{Function, PackedValue, Value, ValueView};
use crate::base::{Result, ensure, fail};
use crate::execution::Context;
use parking_lot::RwLock;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// The number of names that the error for an unknown name lists.
const MAX_SUGGESTION_COUNT: usize = 3;

/// An entry of the table.
pub struct Registration {
    pub signature: String,
    pub summary: String,
    /// A function value, which keeps the function alive.
    function: Value,
}

// SAFETY: `function` is never modified, and a `Function` is `Sync`.
unsafe impl Sync for Registration {}

/// Functions by name. Entries are leaked, so that lookups can return `'static` references.
pub struct FunctionTable {
    entries: RwLock<BTreeMap<String, &'static Registration>>,
}

/// The process-wide table. `operations::get_function_table` registers the built-in functions.
pub static FUNCTION_TABLE: FunctionTable = FunctionTable { entries: RwLock::new(BTreeMap::new()) };

impl FunctionTable {
    /// Adds `function`, which must be a function value, under a new `name`.
    pub fn register_function(
        &self,
        name: &str,
        signature: String,
        summary: String,
        function: Value,
    ) -> Result {
        ensure!(!name.is_empty(), ValueError, "a function's name must not be empty");
        let type_name = function.to_view()?.get_type_name();
        ensure!(type_name == "function", TypeError, "function: expected function, got {type_name}");
        let mut entries = self.entries.write();
        ensure!(
            !entries.contains_key(name),
            ValueError,
            "a function named {name:?} is registered already"
        );
        entries.insert(
            name.into(),
            Box::leak(Box::new(Registration { signature, summary, function })),
        );
        Ok(())
    }

    /// Adds a function of the library, for `operation!`. Panics if `name` is taken.
    pub fn register_builtin(
        &self,
        name: &str,
        signature: String,
        summary: &str,
        body: impl Fn(&Context, &[PackedValue]) -> Result<Value> + Send + Sync + 'static,
    ) {
        let function = Value::from_function(Function::new(body));
        self.register_function(name, signature, summary.into(), function)
            .expect("the library's names are distinct");
    }

    pub fn find_function(&self, name: &str) -> Result<&'static Function> {
        let entries = self.entries.read();
        if let Some(Ok(ValueView::Function(function))) =
            entries.get(name).map(|&entry| entry.function.to_view())
        {
            return Ok(function);
        }
        let get_namespace =
            |name: &str| name.rsplit_once('.').map(|(namespace, _)| namespace.to_owned());
        let mut sibling_names: Vec<_> = entries
            .keys()
            .filter(|other_name| get_namespace(other_name) == get_namespace(name))
            .cloned()
            .collect();
        if sibling_names.is_empty() {
            fail!(
                ValueError,
                "no function is named {name:?}; registry._CAPI_ListFunctions lists the names"
            );
        }
        sibling_names.sort_by_key(|other_name| {
            let byte_pairs = other_name.bytes().zip(name.bytes());
            Reverse(byte_pairs.take_while(|(left, right)| left == right).count())
        });
        sibling_names.truncate(MAX_SUGGESTION_COUNT);
        fail!(
            ValueError,
            "no function is named {name:?}; similar names are {}",
            sibling_names.join(", ")
        );
    }

    /// Returns all entries, sorted by name.
    pub fn list_functions(&self) -> Vec<(String, &'static Registration)> {
        self.entries.read().iter().map(|(name, &entry)| (name.clone(), entry)).collect()
    }
}
