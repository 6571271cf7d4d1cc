// Trains GraphSAGE with libtorch, and prints its accuracy on the test nodes. The model and its
// hyperparameters are those of node_classification.py.
// Usage: graphsage DATASET [cpu|cuda [EPOCHS [SEED]]], where store_dataset.py wrote DATASET.
#include <ATen/DLConvertor.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adam.h>
#include <torch/utils.h>
#ifdef WITH_CUDA
#include <c10/cuda/CUDAStream.h>
#endif

#include <graphfeed.hpp>
#include <iomanip>
#include <iostream>

// Both conversions share memory.
static gf::Tensor from_torch(const torch::Tensor& tensor) {
  return gf::Tensor::from_dlpack(at::toDLPack(tensor));
}
static torch::Tensor to_torch(const gf::Tensor& tensor) {
  return at::fromDLPack(tensor.to_legacy_dlpack());
}

// Returns a context that orders graphfeed's work on torch's current stream for `device`.
static gf::Context get_current_context([[maybe_unused]] torch::Device device) {
#ifdef WITH_CUDA
  if (device.is_cuda()) {
    c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream(device.index());
    return gf::Context::for_stream(stream.device_index(), stream.stream());
  }
#endif
  return {};
}

// For each destination of a hop, the mean of its sources' rows.
struct MeanAggregation : torch::autograd::Function<MeanAggregation> {
  struct SavedHop : torch::CustomClassHolder {
    explicit SavedHop(const gf::Hop& saved) : hop(saved) {}
    gf::Hop hop;
  };

  static gf::SpmmOptions get_options() {
    gf::SpmmOptions options;
    options.reduce = gf::Reduce::Mean;
    return options;
  }

  static torch::Tensor forward(torch::autograd::AutogradContext* node, const torch::Tensor& x,
                               const gf::Hop& hop) {
    node->save_for_backward({x});
    node->saved_data["hop"] = c10::IValue::make_capsule(c10::make_intrusive<SavedHop>(hop));
    gf::Context context = get_current_context(x.device());
    return to_torch(gf::spmm(hop, from_torch(x), get_options(), context));
  }

  // On a GPU, torch calls this on another thread, whose current stream is that of `forward`.
  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* node,
                                                 torch::autograd::variable_list grads) {
    torch::Tensor x = node->get_saved_variables()[0];
    auto saved = c10::static_intrusive_pointer_cast<SavedHop>(node->saved_data["hop"].toCapsule());
    gf::SpmmGradients gradients =
        gf::spmm_backward(saved->hop, from_torch(x), from_torch(grads[0]), get_options(), {},
                          get_current_context(x.device()));
    return {to_torch(gradients.x), torch::Tensor()};
  }
};

// One layer per hop. Each concatenates a node's features with its neighbors' mean.
struct GraphSage : torch::nn::Module {
  explicit GraphSage(const std::vector<int64_t>& widths) {
    for (size_t i = 1; i < widths.size(); ++i) {
      torch::nn::Linear layer(2 * widths[i - 1], widths[i]);
      layers.push_back(register_module("layer" + std::to_string(i), layer));
    }
  }

  // Returns a row of class scores for each seed.
  torch::Tensor forward(const gf::LoadedBatch& batch) {
    torch::Tensor x = to_torch(batch.features["x"]);
    for (size_t i = 0; i < layers.size(); ++i) {
      const gf::Hop& hop = batch.hops[layers.size() - 1 - i];
      x = layers[i](torch::cat({x.narrow(0, 0, hop.num_dst), MeanAggregation::apply(x, hop)}, 1));
      if (i + 1 < layers.size()) x = torch::dropout(x.relu(), 0.5, is_training());
    }
    return x.index_select(0, to_torch(batch.seed_index));
  }

  std::vector<torch::nn::Linear> layers;
};

int main(int argc, char** argv) try {
  if (argc < 2) throw std::runtime_error("usage: graphsage DATASET [cpu|cuda [EPOCHS [SEED]]]");
  std::string device_name = argc > 2 ? argv[2] : "cpu";
  int epoch_count = argc > 3 ? std::stoi(argv[3]) : 20;
  int seed = argc > 4 ? std::stoi(argv[4]) : 0;
  torch::manual_seed(seed);
  torch::Device device(device_name);
#ifdef WITH_CUDA
  // Any stream works. This one shows that nothing depends on the default stream.
  if (device.is_cuda())
    c10::cuda::setCurrentCUDAStream(c10::cuda::getStreamFromPool(false, device.index()));
#endif
  gf::Context context = get_current_context(device);

  const gf::Dataset dataset = gf::open_dataset(argv[1]);
  gf::Graph graph = dataset.graph.to(device_name, context);
  gf::Tensor x = dataset.features["x"].get_as<gf::Tensor>().to(device_name, context);
  gf::Tensor labels = dataset.labels.get_as<gf::Tensor>();
  gf::Tensor train_nodes = dataset.arrays["train_nodes"].get_as<gf::Tensor>();
  gf::Tensor test_nodes = dataset.arrays["test_nodes"].get_as<gf::Tensor>();
  int64_t class_count = 0;
  for (int64_t label : labels.get_elements<int64_t>())
    class_count = std::max(class_count, label + 1);

  gf::LoaderOptions options;
  options.features["x"] = x;
  options.labels = labels;
  options.seed = seed;
  gf::NodeLoader test_loader(graph, test_nodes, {-1, -1}, options, context);
  options.batch_size = 64;
  gf::NodeLoader train_loader(graph, train_nodes, {10, 10}, options, context);

  GraphSage model({x.shape().at(1), 64, class_count});
  model.to(device);
  torch::optim::Adam optimizer(model.parameters(),
                               torch::optim::AdamOptions(0.01).weight_decay(5e-4));
  for (int epoch = 1; epoch <= epoch_count; ++epoch) {
    for (const gf::LoadedBatch& batch : train_loader.iterate_batches(context)) {
      optimizer.zero_grad();
      torch::cross_entropy_loss(model.forward(batch), to_torch(batch.labels)).backward();
      optimizer.step();
    }
    std::cerr << "\rEpoch " << epoch << '/' << epoch_count << (epoch == epoch_count ? "\n" : "");
  }

  model.eval();
  torch::NoGradGuard no_grad;
  double correct_count = 0;
  for (const gf::LoadedBatch& batch : test_loader.iterate_batches(context))
    correct_count += model.forward(batch).argmax(1).eq(to_torch(batch.labels)).sum().item<double>();
  std::cout << "Test accuracy: " << std::fixed << std::setprecision(4)
            << correct_count / static_cast<double>(test_nodes.size()) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
