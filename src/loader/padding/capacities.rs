//! The sizes of a batch's arrays, and the capacities to which a loader pads them.

use crate::base::sync::ForkSafeMutex;
use crate::graph::Graph;
use crate::sampling::Batch;

/// A node capacity is this many standard deviations above the mean. Padded rows cost arithmetic in
/// every layer, so the margin is no larger than needed to make an overflow rare.
const NODE_MARGIN_DEVIATIONS: f64 = 4.5;
/// Padded edges are never read, so their margin can be wide.
const EDGE_MARGIN_DEVIATIONS: f64 = 10.0;
/// Capacities are multiples of this, which matrix products prefer.
const CAPACITY_MULTIPLE: usize = 8;

/// The array lengths of a batch, before or after padding.
#[derive(Clone, PartialEq)]
pub struct BatchSizes {
    /// The node count after the seeds and after each hop, and within that by node type.
    pub node_counts: Vec<Vec<usize>>,
    /// Indexed by hop, then by relation.
    pub edge_counts: Vec<Vec<usize>>,
}

impl BatchSizes {
    pub fn from_batch(batch: &Batch) -> Self {
        let new_node_counts = batch.count_new_nodes();
        let count_nodes = |level: usize| {
            new_node_counts.iter().map(|counts| counts[..=level].iter().sum()).collect()
        };
        let edge_counts = (batch.hops.iter())
            .map(|hop| hop.iter().map(|relation| relation.edges.positions.len()).collect());
        Self {
            node_counts: (0..new_node_counts[0].len()).map(count_nodes).collect(),
            edge_counts: edge_counts.collect(),
        }
    }

    fn iter_counts(&self) -> impl Iterator<Item = usize> {
        self.node_counts.iter().chain(&self.edge_counts).flatten().copied()
    }

    fn iter_counts_mut(&mut self) -> impl Iterator<Item = &mut usize> {
        self.node_counts.iter_mut().chain(&mut self.edge_counts).flatten()
    }
}

/// Returns a capacity above all of `counts`, and `deviation_count` standard deviations above their
/// mean.
fn estimate_capacity(counts: impl Iterator<Item = usize> + Clone, deviation_count: f64) -> usize {
    let sample_count = counts.clone().count() as f64;
    let mean = counts.clone().sum::<usize>() as f64 / sample_count;
    let square_sum: f64 = counts.clone().map(|count| (count as f64 - mean).powi(2)).sum();
    let deviation = (square_sum / (sample_count - 1.0).max(1.0)).sqrt();
    let estimate = (mean + deviation_count * deviation) as usize;
    (counts.fold(estimate, usize::max) + 1).next_multiple_of(CAPACITY_MULTIPLE)
}

/// The capacities of a loader. They grow only as the consumer takes batches, so a batch's shapes do
/// not depend on the workers' timing.
pub struct Capacities {
    /// The number of seeds or links in a full batch.
    pub target_count: usize,
    /// For a node loader, the seeds' node type. Its first node capacity is `target_count`.
    seed_type: Option<usize>,
    /// Whether the graph has nodes of each type. Padding for a type without any could not be valid.
    has_nodes: Vec<bool>,
    current: ForkSafeMutex<BatchSizes>,
    /// The last result of `predict`, or `None` until `predict_in_order`.
    last_prediction: ForkSafeMutex<Option<BatchSizes>>,
}

impl Capacities {
    /// Estimates capacities from `samples`, the sizes of one or more batches.
    pub fn estimate(
        graph: &Graph,
        samples: &[BatchSizes],
        target_count: usize,
        seed_type: Option<usize>,
    ) -> Self {
        let mut sizes = samples[0].clone();
        let has_nodes: Vec<_> = (0..sizes.node_counts[0].len())
            .map(|node_type| !graph.get_node_range(node_type).is_empty())
            .collect();
        for (level, capacities) in sizes.node_counts.iter_mut().enumerate() {
            for (node_type, capacity) in capacities.iter_mut().enumerate() {
                let counts = samples.iter().map(|sample| sample.node_counts[level][node_type]);
                let has_no_seeds = level == 0 && *capacity == 0;
                if has_nodes[node_type] && !has_no_seeds {
                    *capacity = estimate_capacity(counts, NODE_MARGIN_DEVIATIONS);
                }
            }
        }
        for (hop, capacities) in sizes.edge_counts.iter_mut().enumerate() {
            for (relation, capacity) in capacities.iter_mut().enumerate() {
                let edge_count = graph
                    .get_schema()
                    .map_or(graph.edge_count, |schema| schema.relations[relation].edge_range.len());
                let counts = samples.iter().map(|sample| sample.edge_counts[hop][relation]);
                if edge_count > 0 {
                    *capacity = estimate_capacity(counts, EDGE_MARGIN_DEVIATIONS);
                }
            }
        }
        let current = ForkSafeMutex::new(constrain_capacities(sizes, target_count, seed_type));
        Self {
            target_count,
            seed_type,
            has_nodes,
            current,
            last_prediction: ForkSafeMutex::new(None),
        }
    }

    /// Returns `capacities`, grown if a batch of `sizes` does not fit in them.
    fn grow_to_fit(&self, capacities: &BatchSizes, sizes: &BatchSizes) -> BatchSizes {
        // The last node of each type is always padding, so that padded edges can refer to it.
        let mut required = sizes.clone();
        let last_level = required.node_counts[1..].last_mut().into_iter().flatten();
        last_level
            .zip(&self.has_nodes)
            .for_each(|(count, &has_nodes)| *count += usize::from(has_nodes));

        let mut grown = capacities.clone();
        if required
            .iter_counts()
            .zip(capacities.iter_counts())
            .all(|(count, capacity)| count <= capacity)
        {
            return grown;
        }
        // Sizes are correlated, so a capacity that is nearly exhausted grows too.
        for (capacity, count) in grown.iter_counts_mut().zip(required.iter_counts()) {
            let margin =
                if count > *capacity { (count / 16).max(count - *capacity) } else { count / 32 };
            *capacity = (count + margin).next_multiple_of(CAPACITY_MULTIPLE).max(*capacity);
        }
        constrain_capacities(grown, self.target_count, self.seed_type)
    }

    /// Starts an epoch whose batches call `predict` in order, which makes every prediction exact.
    pub fn predict_in_order(&self) {
        let current = self.current.with_lock(|current| current.clone());
        self.last_prediction.with_lock(|prediction| *prediction = Some(current));
    }

    /// Returns the capacities for a batch of `sizes`. Without `predict_in_order`, it assumes that no
    /// batch before it grows them.
    pub fn predict(&self, sizes: &BatchSizes) -> BatchSizes {
        let exact = self.last_prediction.with_lock(|prediction| {
            *prediction = prediction.as_ref().map(|last| self.grow_to_fit(last, sizes));
            prediction.clone()
        });
        exact.unwrap_or_else(|| self.current.with_lock(|current| self.grow_to_fit(current, sizes)))
    }

    /// Grows the capacities if a batch of `sizes` overflows them, and returns them.
    pub fn reserve(&self, sizes: &BatchSizes) -> BatchSizes {
        self.current.with_lock(|current| {
            *current = self.grow_to_fit(current, sizes);
            current.clone()
        })
    }
}

/// Gives a node loader's seeds `target_count` rows, and each hop at least as many sources as
/// destinations.
fn constrain_capacities(
    mut sizes: BatchSizes,
    target_count: usize,
    seed_type: Option<usize>,
) -> BatchSizes {
    if let Some(seed_type) = seed_type {
        sizes.node_counts[0][seed_type] = target_count;
    }
    for level in 1..sizes.node_counts.len() {
        let (earlier, later) = sizes.node_counts.split_at_mut(level);
        for (capacity, &previous) in later[0].iter_mut().zip(&earlier[level - 1]) {
            *capacity = previous.max(*capacity);
        }
    }
    sizes
}
