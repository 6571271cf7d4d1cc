// The parts of the generated classes that are not a single call: iterating over a loader,
// completing a deferred batch, and selecting the relations of a lazy one.
#pragma once
#include <iterator>

#include "generated/options.hpp"
#include "packing.hpp"

namespace gf {

// A result's value for each relation. With the option `lazy_relations`, the map is empty, and only
// `select_relations` builds values.
template <class T>
class ByRelation : public Map<T> {
 public:
  // Returns the values of the relations at `indices` in the graph's order.
  std::vector<T> select_relations(ListRef<int64_t> indices, const Context& context = {}) const {
    static const GfFunction* const entry = detail::find_function("sampling._CAPI_SelectRelations");
    if (!value_.is_none())
      return detail::call_typed<std::vector<T>>(entry, context, value_, indices);
    Span<const MapEntry<T>> entries(this->entries_.data(), this->size());
    std::vector<T> values;
    for (size_t i = 0; i < indices.size(); ++i)
      values.push_back(entries[static_cast<size_t>(indices.data()[i])].value);
    return values;
  }

 private:
  friend struct detail::HandleAccess;
  // The library's `LazyRelations`, or none.
  Value value_;
};

namespace detail {

template <class T>
void unpack(Slot slot, ByRelation<T>& out) {
  if (slot.value.tag == GF_OBJECT) return unpack(slot, HandleAccess::get_value(out));
  unpack(slot, static_cast<Map<T>&>(out));
}

}  // namespace detail

// Iterates over one epoch. Destroying its last copy stops the epoch's threads.
template <class Epoch, class Batch>
class BatchIterator {
 public:
  using iterator_category = std::input_iterator_tag;
  using value_type = Batch;
  using difference_type = std::ptrdiff_t;
  using pointer = Batch*;
  using reference = Batch&;

  // The end of every epoch.
  BatchIterator() = default;
  BatchIterator(Epoch epoch, const Context& context) : epoch_(std::move(epoch)), context_(context) {
    ++*this;
  }

  // The caller may move from the batch.
  Batch& operator*() const { return *batch_; }
  Batch* operator->() const { return &*batch_; }
  [[gnu::noinline]] BatchIterator& operator++() {
    batch_.reset();  // The next batch can then reuse the memory.
    PollResult<Batch> result = epoch_.take_batch({}, context_);
    if (result.batch) batch_.emplace(std::move(*result.batch));
    return *this;
  }
  BatchIterator operator++(int) {
    BatchIterator previous = *this;
    ++*this;
    return previous;
  }
  bool operator==(const BatchIterator& other) const {
    return batch_.has_value() == other.batch_.has_value();
  }
  bool operator!=(const BatchIterator& other) const { return !(*this == other); }

 private:
  Epoch epoch_;
  Context context_;
  mutable std::optional<Batch> batch_;
};

// One running epoch, for a single range-for.
template <class Epoch, class Batch>
class BatchRange {
 public:
  BatchRange(Epoch epoch, const Context& context) : epoch_(std::move(epoch)), context_(context) {}

  BatchIterator<Epoch, Batch> begin() const { return {epoch_, context_}; }
  BatchIterator<Epoch, Batch> end() const { return {}; }

 private:
  Epoch epoch_;
  Context context_;
};

// Makes a loader a range of batches. Each iteration runs the next epoch. Copies of a loader, and
// the results of its `with_tables`, share that count.
template <class Loader, class Epoch, class Batch>
class EpochIteration {
 public:
  // Starts the next epoch, whose batches are ready on the stream of `context`.
  BatchRange<Epoch, Batch> iterate_batches(const Context& context = {}) const {
    int64_t* position = get_position();
    StartOptions options;
    options.epoch = __atomic_fetch_add(&position[0], 1, __ATOMIC_RELAXED);
    options.batch = __atomic_exchange_n(&position[1], 0, __ATOMIC_RELAXED);
    return {static_cast<const Loader&>(*this).start_epoch(options, context), context};
  }
  BatchIterator<Epoch, Batch> begin() const { return iterate_batches().begin(); }
  BatchIterator<Epoch, Batch> end() const { return {}; }

  // Makes the next iteration run `epoch`, from its batch at `batch_index`.
  void set_epoch(int64_t epoch, int64_t batch_index = 0) {
    int64_t* position = get_position();
    __atomic_store_n(&position[0], epoch, __ATOMIC_RELAXED);
    __atomic_store_n(&position[1], batch_index, __ATOMIC_RELAXED);
  }
  // Returns the number of batches in an epoch.
  size_t size() const {
    return static_cast<size_t>(static_cast<const Loader&>(*this).describe().length);
  }

 protected:
  Loader share_position_with(Loader other) const {
    other.next_position_ = next_position_;
    return other;
  }

 private:
  int64_t* get_position() const { return static_cast<int64_t*>(next_position_.describe().data); }

  // The next epoch and batch index. A tensor shares them without the compile time of <memory>.
  Tensor next_position_ = Tensor::of(std::vector<int64_t>(2));
};

template <class Batch>
class DeferredFetch {
 public:
  // Completes `nodes` and the last hop, if `SampleOptions::fetch_indices` was false.
  void fetch_indices(const Context& context = {}) {
    Batch& batch = static_cast<Batch&>(*this);
    if (!batch.pending) return;
    auto fetched = batch.pending.finish_sample(context);
    complete_hop(batch.hops.back(), fetched);
    batch.nodes = std::move(fetched.nodes);
    batch.tree = std::move(fetched.tree);
    batch.pending = {};
  }

 private:
  template <class Hop, class Fetched>
  static void complete_hop(Hop& hop, const Fetched& fetched) {
    hop.indices = fetched.indices;
    hop.num_src = fetched.num_src;
  }
  template <class Hop, class Fetched>
  static void complete_hop(ByRelation<Hop>& hops, const Fetched& fetched) {
    for (auto& [relation, hop] : hops) {
      hop.indices = fetched.indices[relation];
      hop.num_src = fetched.num_src[relation];
    }
    // With `lazy_relations`, the map is empty.
    if (hops.empty()) hops = fetched.hop;
  }
};

}  // namespace gf
