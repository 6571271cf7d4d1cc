// Tests the generated classes and functions: that each argument, option and field arrives.
#include <filesystem>

#include "support.hpp"

static void test_graph_samples_with_options(const char* device) {
  gf::Graph graph = make_graph(device);
  gf::Tensor seeds = make_ids({0});
  gf::Batch batch = graph.sample(seeds, {5, 5});
  CHECK_ELEMENTS(batch.nodes, 0, 1, 2, 3);
  CHECK_ELEMENTS(batch.hops[1].indices, 1, 2, 3);
  CHECK_ELEMENTS(batch.hops[1].fetch_edge_ids(), 0, 1, 2);
  CHECK(batch.hops[0].num_dst == 1 && batch.hops[0].num_src == 3 && !batch.tree && !batch.pending);

  gf::SampleOptions options;
  CHECK_THROWS(options.exclude_edges = gf::Hop().original_edge_ids, GF_VALUE_ERROR, "empty");
  CHECK_THROWS(options.seed_times = batch.tree, GF_VALUE_ERROR, "empty");
  options.expand = gf::Expand::New;
  options.exclude_edges = gf::Filter(make_ids({0}).to(device));
  CHECK_ELEMENTS(graph.sample(seeds, Int64Vector{5, 5}, options).hops[1].indices, 2);
  options = {};
  options.exclude_pairs = {make_ids({2}), make_ids({0})};
  CHECK_ELEMENTS(graph.sample_neighbors(seeds, 5, options).indices, 1);

  options = {};
  options.fetch_indices = false;
  batch = graph.sample(seeds, {5}, options);
  CHECK(!batch.nodes && batch.hops[0].num_src == -1);
  gf::Event event = batch.hops[0].start_fetch();
  event.wait_on_stream();
  event.synchronize();
  batch.fetch_indices();
  CHECK(event.is_done() && batch.hops[0].num_src == 3 && !batch.pending);
  CHECK_ELEMENTS(batch.nodes, 0, 1, 2);

  gf::Filter filter(make_ids({1}).to(device));
  CHECK_ELEMENTS(graph.sample_neighbors(seeds, 5).without_edges(filter).fetch_global_indices(), 1);
  CHECK_ELEMENTS(filter.find_included_indices(make_ids({0, 1, 2})), 1);
  CHECK_ELEMENTS(graph.subgraph(make_ids({0, 2})).hops[0].indptr, 0, 1, 1);
  CHECK_ELEMENTS(graph.reverse().sample(make_ids({3}), {5}).nodes, 3, 2);
  CHECK_ELEMENTS(graph.sample_random_walks(make_ids({3}), 3), 3, 2, 0, -1);
  CHECK_THROWS(graph.sample(make_ids({9}), {5}), GF_INDEX_ERROR, "is 9");
  CHECK_THROWS(gf::Graph().sample(seeds, {5}), GF_TYPE_ERROR, "expected Graph, got none");

  gf::GraphInfo info = graph.describe();
  CHECK(info.num_nodes == 4 && info.num_edges == 3 && info.device.find(device) == 0);
  gf::Graph copy = gf::Graph::from_csc(info.indptr, info.indices);
  CHECK_ELEMENTS(copy.sample_negatives(seeds, 1), 3);
  CHECK(gf::Graph(gf::Function("graph._CAPI_Reverse")(copy)).describe().num_edges == 3);
}

static void test_hetero_graph_returns_maps(const char* device) {
  gf::HeteroGraph graph = make_hetero_graph(device);
  gf::ByType<gf::Tensor> seeds = {{"item", make_ids({0})}};
  const gf::HeteroBatch batch = graph.sample(seeds, {5, 5});
  CHECK_ELEMENTS(batch.nodes["user"], 0, 1, 2);
  CHECK_ELEMENTS(batch.hops[1]["user:follows:user"].indices, 2);
  CHECK(batch.hops[1].select_relations({1})[0].num_src == 3);
  CHECK_THROWS(batch.hops[1].select_relations({2}), GF_INDEX_ERROR, "index is 2");

  gf::SampleOptions options;
  options.exclude_edges["user:buys:item"] = make_ids({1});
  options.fetch_indices = false;
  gf::HeteroBatch deferred =
      graph.sample(seeds, {{"user:buys:item", {5}}, {"user:follows:user", {0}}}, options);
  deferred.fetch_indices();
  CHECK_ELEMENTS(deferred.hops[0].at("user:buys:item").indices, 0);

  options = {};
  options.lazy_relations = true;
  gf::ByRelation<gf::Hop> lazy_hop = graph.sample(seeds, {5, 5}, options).hops[1];
  CHECK(lazy_hop.empty());
  CHECK_ELEMENTS(lazy_hop.select_relations({1})[0].indices, 2);
  options.fetch_indices = false;
  deferred = graph.sample(seeds, {5, 5}, options);
  deferred.fetch_indices();
  CHECK_ELEMENTS(deferred.hops[1].select_relations({1})[0].indices, 2);

  auto [relations, graph_options] = graph.export_relations();
  const gf::HeteroGraphInfo info =
      gf::HeteroGraph::from_relations(relations, graph_options).describe();
  CHECK(gf::HeteroGraph::from_relations(relations, {}, gf::Context{}).describe().relations.size() ==
        relations.size());
  CHECK(info.num_nodes["user"] == 3 && info.relations["user:buys:item"][2] == "item");
  CHECK_ELEMENTS(graph.sample_neighbors(seeds, 5).at("user:buys:item").indices, 0, 1);
  CHECK_THROWS(gf::Graph(gf::Value(graph)).describe(), GF_TYPE_ERROR, "got a map");
}

static void test_loader_iterates_over_epochs(const char* device) {
  gf::Graph graph = make_graph(device);
  gf::LoaderOptions options;
  options.batch_size = 3;
  options.shuffle = false;
  options.labels = make_ids({5, 6, 7, 8});
  options.edge_features["w"] = make_column({1, 2, 3}, device);
  // The arguments then exceed the stack buffer of a call.
  for (int i = 0; i < 100; ++i)
    options.features[std::to_string(i)] = make_column({0, 10, 20, 30}, "cpu");
  gf::NodeLoader loader(graph, make_ids({0, 1, 2, 3}), {5}, options);
  std::vector<gf::LoadedBatch> batches(loader.begin(), loader.end());
  CHECK(batches.size() == 2 && loader.size() == 2 && batches[0].added_nodes == (Int64Vector{3, 1}));
  CHECK_ELEMENTS(batches[0].features["99"], 0, 10, 20, 30);
  CHECK_ELEMENTS(batches[0].edge_features["w"].list.at(0), 1, 2, 3);
  CHECK_ELEMENTS(batches[1].labels, 8);
  CHECK(loader.describe().timings.batches == 2);

  loader.set_epoch(4, 1);
  for (const auto& batch : loader) CHECK_ELEMENTS(batch.input_id, 3);
  CHECK_ELEMENTS(loader.begin()->input_id, 0, 1, 2);
  gf::Epoch epoch = loader.start_epoch({0, 1});
  CHECK_ELEMENTS(epoch.peek_batch(1).batch->input_id, 3);
  CHECK(epoch.take_batch().batch);
  gf::PollResult<gf::LoadedBatch> exhausted = epoch.take_batch();
  CHECK(!exhausted.batch && !exhausted.timed_out && epoch.stop_workers());

  options.prefetch = 1;
  gf::NodeLoader shallow_loader(graph, make_ids({1, 2, 3, 0}), {5}, options);
  CHECK(shallow_loader.start_epoch().peek_batch(1).timed_out);

  options.features = {};
  options.static_shapes = true;
  gf::NodeLoader padded_loader(graph, make_ids({1, 2, 3, 0}), {5}, options);
  gf::LoadedBatch padded = *std::next(padded_loader.begin());
  gf::Tensor x = gf::gather(make_column({0, 10, 20, 30}, device), padded.nodes);
  CHECK(padded.target_count == 1 && padded.node_mask.size() == padded.nodes.size());
  std::vector<float> sums = gf::spmm(padded.hops[0], x).to_vector<float>();
  CHECK(sums.at(0) == 30 && sums.size() == size_t(padded.hops[0].num_dst) && sums.size() > 1);

  options = {};
  options.edge_list = true;
  options.edge_features["w"] = make_column({1, 2, 3}, device);
  gf::LinkLoader link_loader(graph, {make_ids({2}), make_ids({0})}, {5}, options,
                             {/*negatives=*/0});
  gf::LoadedBatch links = *link_loader.begin();
  CHECK_ELEMENTS(gf::gather(links.nodes, links.src), 2);
  CHECK_ELEMENTS(links.edge_features["w"].single, 3, 1);

  options = {};
  options.features["x"]["user"] = make_column({0, 10, 20}, device);
  gf::HeteroNodeLoader hetero_loader(make_hetero_graph(device), {{"item", make_ids({1})}}, {5},
                                     options);
  CHECK_ELEMENTS(hetero_loader.begin()->features["x"]["user"], 10);
}

static void test_loader_advances_the_epoch() {
  Int64Vector ids(64);
  for (size_t i = 0; i < ids.size(); ++i) ids[i] = int64_t(i);
  gf::Tensor nodes = gf::Tensor::of(ids);
  gf::NodeLoader loader(gf::Graph::from_edges(nodes, nodes), nodes, {1});
  auto get_next_order = [&] { return loader.begin()->input_id.to_vector<int64_t>(); };
  Int64Vector first_order = get_next_order(), second_order = get_next_order();
  loader.set_epoch(1);
  CHECK(first_order != second_order && get_next_order() == second_order);
  loader.set_epoch(0);
  gf::NodeLoader(loader).begin();
  CHECK(loader.with_tables().begin()->input_id.to_vector<int64_t>() == second_order);
  CHECK(get_next_order() != second_order);
}

static void test_tables_gather_scatter_and_aggregate(const char* device) {
  gf::Tensor x = make_column({0, 10, 20, 30}, device), index = make_ids({3, 1}).to(device);
  gf::scatter(x, index, make_column({2, 2}, device), {/*add=*/true});
  CHECK_ELEMENTS(gf::gather(x, index), 32, 12);
  CHECK_ELEMENTS(gf::gather(gf::quantize_table(x, gf::QuantizationFormat::Int8), index), 32, 12);
  CHECK(gf::describe_tensor(gf::copy_tensor(x)).shape == (Int64Vector{4, 1}));

  gf::FeatureTableOptions table_options;
  table_options.device = device;
  table_options.graph = make_graph(device);
  gf::FeatureTable table(make_column({0, 10, 20, 30}, "cpu"), 8, table_options);
  CHECK_ELEMENTS(gf::gather(table, index), 30, 10);
  CHECK(table.describe().dtype == "float32");
  if (has_gpu()) CHECK(gf::describe_tensor(gf::pin(make_ids({1}))).is_pinned);

  gf::Graph graph = make_graph(device);
  gf::Hop hop = graph.sample(make_ids({0}), {5}).hops[0];
  gf::Tensor rows = make_column({0, 12, 20}, device);
  gf::SpmmOptions options;
  options.reduce = gf::Reduce::Mean;
  CHECK_ELEMENTS(gf::spmm(graph, x), 32, 0, 32, 0);
  CHECK_ELEMENTS(gf::spmm(hop, rows, options), 16);
  CHECK_ELEMENTS(gf::spmm(gf::TensorPair{hop.indptr, hop.indices}, rows, options), 16);
  gf::SpmmGradients gradients = gf::spmm_backward(hop, rows, make_column({1}, device), options);
  CHECK(!gradients.weights);
  CHECK_ELEMENTS(gradients.x, 0, 0.5, 0.5);

  gf::Tensor out = make_column({0, 0, 0}, device);
  gf::spmm_backward(hop, rows, make_column({2}, device), options, {/*x=*/out, /*weights=*/false});
  CHECK_ELEMENTS(out, 0, 1, 1);
  gf::Tensor scores = make_column({0, 0, 0}, device), root_score = make_column({2}, device);
  CHECK_ELEMENTS(gf::compute_sddmm(hop, rows, root_score, {gf::SddmmOperation::Add}), 14, 22);
  CHECK_ELEMENTS(gf::compute_edge_softmax(hop, make_column({3, 3}, device)), 0.5, 0.5);
  CHECK_ELEMENTS(gf::aggregate_with_attention(hop, rows, scores, root_score), 16);
  CHECK_ELEMENTS(gf::aggregate_with_root(hop, rows), 16, 0);

  gf::apply_sgd(x, index, make_column({4, 4}, device), {/*lr=*/0.5});
  CHECK_ELEMENTS(x, 0, 10, 20, 30);
}

static void test_dataset_round_trips() {
  std::string directory = std::filesystem::temp_directory_path() / "graphfeed-XXXXXX";
  CHECK(mkdtemp(directory.data()));
  gf::SaveOptions options;
  options.features["x"] = make_column({0, 10, 20, 30}, "cpu");
  options.id_map = gf::IdMap::from_ids(make_ids({70, 71, 80, 90}));
  gf::save_dataset(directory, make_graph("cpu"), options);
  const gf::Dataset dataset = gf::open_dataset(directory);
  CHECK(dataset.graph.describe().num_edges == 3 && !dataset.labels);
  CHECK_ELEMENTS(gf::gather(dataset.features["x"], dataset.id_map.find_nodes(make_ids({80}))), 20);
  gf::LoaderOptions loader_options;
  loader_options.features["x"] = dataset.features["x"];
  gf::NodeLoader loader(dataset.graph, make_ids({2}), {5}, loader_options);
  CHECK_ELEMENTS(loader.begin()->features["x"], 20, 30);

  options = {};
  options.features["x"]["item"] = make_column({1, 2}, "cpu");
  gf::save_dataset(directory, make_hetero_graph("cpu"), options);
  CHECK_ELEMENTS(gf::open_hetero_dataset(directory).features["x"]["item"].get_as<gf::Tensor>(), 1,
                 2);
  CHECK_THROWS(gf::open_dataset(directory), GF_TYPE_ERROR, "open_hetero_dataset");
  std::filesystem::remove_all(directory);

  gf::Tensor bytes = gf::Tensor::of(std::vector<uint8_t>{'b', 'a', 'b'});
  gf::IdEncoder encoder = gf::IdEncoder::create_empty();
  encoder.append_ids(0, gf::TensorPair{make_ids({0, 1, 2, 3}), bytes});
  gf::EncodedIds encoded = encoder.finish_ids();
  CHECK_ELEMENTS(encoded.columns.at(0), 1, 0, 1);
  CHECK_ELEMENTS(encoded.id_map.list_ids().get_as<gf::TensorPair>().first, 0, 1, 2);
}

static void test_context_selects_the_allocator() {
  int live_count = 0;
  GfAllocator allocator = {&live_count,
                           [](void* user, GfDevice, size_t size_bytes, void*) {
                             ++*static_cast<int*>(user);
                             return malloc(size_bytes);
                           },
                           [](void* user, GfDevice, void* data, size_t) {
                             --*static_cast<int*>(user);
                             free(data);
                           }};
  gf::Context context;
  context.allocator = &allocator;
  gf::Tensor nodes = make_graph("cpu").sample(make_ids({0}), {5}, {}, context).nodes;
  CHECK(live_count > 0);
  nodes = {};
  CHECK(live_count == 0);
  if (!has_gpu()) return;
  context = gf::Context::for_stream(0, nullptr);
  CHECK(gf::gather(make_ids({7}), make_ids({0}), {}, context).get_device().kind == GF_CUDA);
}

static void test_config_and_listings() {
  gf::set_config("spmm.tuned", false);
  CHECK(!gf::get_config("spmm.tuned").as_bool() && !gf::is_libxsmm_enabled());
  CHECK(gf::get_spmm_path() == "plain");
  gf::use_libxsmm(true);
  CHECK_THROWS(gf::set_config("absent", 1), GF_VALUE_ERROR, "absent");
  CHECK_THROWS(gf::get_config(std::string("threads\0", 8)), GF_VALUE_ERROR, "NUL");
  CHECK(gf::list_config().at(0).variable.find("GRAPHFEED_") == 0);
  gf::empty_cache();
  CHECK(gf::get_memory_stats().host_cached == 0 && (gf::count_gpus() > 0) == has_gpu());

  gf::register_function("zz.Last", [](const auto&, const auto&) { return gf::Value(); },
                        {"() -> none"});
  CHECK(gf::list_functions().back().signature == "() -> none");
}

static void test_incomplete_options_throw() {
  gf::SpmmOptions spmm_options;
  CHECK_THROWS(spmm_options.nodes = gf::Batch().nodes, GF_VALUE_ERROR, "empty");
  spmm_options.nodes = make_ids({0});
  CHECK(gf::ByType<gf::Tensor>(spmm_options.nodes).get_single()->size() == 1);
  spmm_options.nodes = gf::Value(make_ids({0}));
  spmm_options.nodes = {};
  CHECK(!spmm_options.nodes);
  CHECK_THROWS(gf::Hop().original_edge_ids.to_vector<int>(), GF_TYPE_ERROR, "fetch_edge_ids");
  gf::LoaderOptions options;
  options.world_size = 2;
  CHECK_THROWS(gf::NodeLoader(make_graph("cpu"), make_ids({0, 1}), {5}, options), GF_VALUE_ERROR,
               "`rank` is required");
}

static void test_adjacency_keeps_the_padding_of_a_hop() {
  gf::LoaderOptions options;
  options.static_shapes = true;
  options.batch_size = 2;
  options.features["x"] = make_column({0, 10, 20, 30}, "cpu");
  for (auto& batch : gf::NodeLoader(make_graph("cpu"), make_ids({2, 0, 1}), {5, 5}, options)) {
    gf::Adjacency edges = batch.hops[1];
    CHECK(gf::spmm(edges, batch.features["x"]).to_vector<float>() ==
          gf::spmm(batch.hops[1], batch.features["x"]).to_vector<float>());
  }
}

int main() {
  test_incomplete_options_throw();
  test_adjacency_keeps_the_padding_of_a_hop();
  test_loader_advances_the_epoch();
  test_dataset_round_trips();
  test_context_selects_the_allocator();
  test_config_and_listings();
  run_on_each_device("C++ classes", [](const char* device) {
    test_graph_samples_with_options(device);
    test_hetero_graph_returns_maps(device);
    test_loader_iterates_over_epochs(device);
    test_tables_gather_scatter_and_aggregate(device);
  });
}
