//! Arguments and results that are a single value for a homogeneous graph, and a map by node type or
//! relation for a heterogeneous one.

use crate::base::{Device, Result, ensure};
use crate::execution::{Backend, Context, Executor, StreamScope};
use crate::graph::{ByType, Graph};
use crate::registry::{FromArg, HostObject, IntoValue, PackedValue, StringMap, Value, ValueView};
use std::sync::Arc;

/// Builds the values of the relations with the given indices.
type RelationBuilder = dyn Fn(&Executor, &[usize]) -> Result<Vec<Value>> + Send + Sync;

/// A map by relation whose values are built on request, so that those that a host never reads cost
/// nothing.
pub struct LazyRelations {
    device: Device,
    relation_count: usize,
    build_values: Box<RelationBuilder>,
}

impl HostObject for LazyRelations {
    const TYPE_NAME: &'static str = "LazyRelations";
}

/// Packs a `LazyRelations` whose values `build_values` computes on `device`.
pub fn pack_lazy_relations(
    graph: &Graph,
    device: Device,
    build_values: impl Fn(&Executor, &[usize]) -> Result<Vec<Value>> + Send + Sync + 'static,
) -> Result<Value> {
    let (relation_count, build_values) = (graph.count_relations(), Box::new(build_values));
    Arc::new(LazyRelations { device, relation_count, build_values }).into_value()
}

/// Returns the values of `relations`, ready on the stream of `context`.
pub fn select_relations(
    context: &Context,
    map: Arc<LazyRelations>,
    relations: Vec<i64>,
) -> Result<Value> {
    let to_index = |relation: i64| {
        ensure!(
            (relation as usize) < map.relation_count,
            IndexError,
            "relations has the index {relation}, but the graph has {} relations",
            map.relation_count
        );
        Ok(relation as usize)
    };
    let relations: Vec<_> = relations.into_iter().map(to_index).collect::<Result<_>>()?;
    let executor = Executor::for_device(context, map.device)?;
    let values = Value::from_list((map.build_values)(&executor, &relations)?)?;
    if let Backend::Cuda(stream) = executor.get_backend() {
        record_stream_on_tensors(stream, &values)?;
    }
    Ok(values)
}

impl<'a, T: FromArg<'a>> FromArg<'a> for ByType<'a, T> {
    fn describe_type() -> String {
        format!("{} | map", T::describe_type())
    }

    #[inline]
    fn from_view(view: ValueView<'a>) -> Result<Option<Self>> {
        Ok(match view {
            ValueView::Map(_) => StringMap::from_view(view)?.map(|map| Self::Keyed(map.0)),
            _ => T::from_view(view)?.map(Self::Single),
        })
    }
}

/// Returns a map from `keys` to the items that are present, or the only item if `keys` is `None`.
fn pack_by_key<'a, T: IntoValue>(
    keys: Option<impl Iterator<Item = &'a str>>,
    mut items: impl Iterator<Item = Option<T>>,
) -> Result<Value> {
    match keys {
        Some(keys) => {
            StringMap(keys.zip(items).filter_map(|(key, item)| Some((key, item?))).collect())
                .into_value()
        }
        None => items.next().flatten().into_value(),
    }
}

/// Packs one optional item for each node type, omitting those that are `None`.
pub fn pack_by_node_type<T: IntoValue>(
    graph: &Graph,
    items: impl IntoIterator<Item = Option<T>>,
) -> Result<Value> {
    pack_by_key(
        graph.get_schema().map(|schema| schema.node_types.iter().map(|node_type| &*node_type.name)),
        items.into_iter(),
    )
}

/// Packs one optional item for each relation, omitting those that are `None`.
pub fn pack_present_by_relation<T: IntoValue>(
    graph: &Graph,
    items: impl IntoIterator<Item = Option<T>>,
) -> Result<Value> {
    pack_by_key(
        graph.get_schema().map(|schema| schema.relations.iter().map(|relation| &*relation.key)),
        items.into_iter(),
    )
}

pub fn pack_by_relation<T: IntoValue>(
    graph: &Graph,
    items: impl IntoIterator<Item = T>,
) -> Result<Value> {
    pack_present_by_relation(graph, items.into_iter().map(Some))
}

/// Calls `visit` for each item of `value`, at any depth, that is neither a list nor a map.
pub fn visit_leaves<'a>(
    value: &'a PackedValue,
    visit: &mut impl FnMut(&'a PackedValue, ValueView<'a>) -> Result,
) -> Result {
    match value.to_view()? {
        ValueView::List(items) => items.iter().try_for_each(|item| visit_leaves(item, visit)),
        ValueView::Map(entries) => {
            entries.iter().try_for_each(|entry| visit_leaves(entry.get_value(), visit))
        }
        view => visit(value, view),
    }
}

/// Prevents reuse of the memory of each tensor in `value` while `stream` may still read it.
pub fn record_stream_on_tensors(stream: &StreamScope, value: &PackedValue) -> Result {
    visit_leaves(value, &mut |_, view| match view {
        ValueView::Tensor(tensor) => stream.export_buffer(&tensor.buffer),
        _ => Ok(()),
    })
}
