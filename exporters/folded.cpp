#include <algorithm>
#include <cmath>
#include <map>

#include "export.h"
#include "layerprof/text.h"

namespace layerprof {
namespace {

std::string frame(const std::string& name) {
  std::string text = printable(name);
  std::replace(text.begin(), text.end(), ';', ':');
  text.erase(text.find_last_not_of(' ') + 1);
  // flamegraph.pl reads a line that ends in two numbers as a differential one.
  const auto before_number = text.find_last_not_of("0123456789.");
  if (before_number != std::string::npos && text[before_number] == ' ') text[before_number] = '_';
  return text.empty() ? "(unnamed)" : text;
}

// Rounds the running total and not each line, so that the whole numbers add up.
class Lines {
 public:
  Lines(std::ostream& out, double steps) : out_(out), steps_(steps) {}

  void write(const std::string& stack, double duration_ns) {
    total_ns_ += steps_ * std::max(duration_ns, 0.0);
    const double weight = std::round(total_ns_) - written_ns_;
    written_ns_ += weight;
    if (weight > 0) out_ << fmt::format("{} {:.0f}\n", stack, weight);
  }

 private:
  std::ostream& out_;
  double steps_;
  double total_ns_ = 0;
  double written_ns_ = 0;
};

void write_model(const Model& model, std::ostream& out) {
  Lines lines(out, static_cast<double>(model.steps));
  std::string stack;
  std::vector<std::size_t> stack_lengths;  // by depth
  for (const auto& layer : model.layers) {
    stack_lengths.resize(layer.depth);
    stack = layer.parent ? stack.substr(0, stack_lengths.back()) + ';' + frame(layer.name) : frame(model.label);
    stack_lengths.push_back(stack.size());

    // By what follows the layer's own frame. A layer can be an operator or a kernel itself.
    std::map<std::string, double> leaves_ns{{"", layer.duration_ns}};
    const auto move_below = [&](const std::string& outer, const std::string& name, double duration_ns) {
      if (name == layer.name) return;
      leaves_ns[outer] -= duration_ns;
      leaves_ns[outer + ';' + frame(name)] += duration_ns;
    };
    for (const auto& op : layer.operators) move_below("", op.name, op.duration_ns);
    for (const auto& kernel : layer.kernels) {
      move_below(kernel.op.empty() || kernel.op == layer.name ? "" : ';' + frame(kernel.op), kernel.name,
                 kernel.share_ns);
    }
    for (const auto& [leaf, duration_ns] : leaves_ns) lines.write(stack + leaf, duration_ns);
  }
}

class StackWriter {
 public:
  StackWriter(const Profile& profile, std::ostream& out) : profile_(profile), lines_(out, 1) {
    for (const auto& function : profile.functions) {
      const bool is_generated = function.library == generated_library && function.name != generated_library;
      // Some templates' arguments take pages, and would be repeated in thousands of lines.
      constexpr std::size_t max_whole_bytes = 200;
      const std::string& name = function.name.size() > max_whole_bytes ? function.brief : function.name;
      // flamegraph.pl colours a frame that ends in _[k] as the kernel's.
      frames_.push_back(
          fmt::format(";{}{}{}", is_generated ? function.library + ';' : "", frame(name),
                      function.library == kernel_library && function.name != kernel_library ? "_[k]" : ""));
    }
  }

  void write(const std::string& place, const std::map<std::size_t, double>& cpu_ns) {
    std::map<std::string, double> by_text;
    for (const auto& [innermost, each_ns] : cpu_ns) {
      std::vector<std::string_view> stack;
      for (auto at = innermost; at != 0; at = profile_.frames[at].caller)
        stack.push_back(frames_[profile_.frames[at].function]);
      by_text[fmt::format("{}", fmt::join(stack.rbegin(), stack.rend(), ""))] += each_ns;
    }
    for (const auto& [stack, each_ns] : by_text) lines_.write((place + stack).substr(place.empty() ? 1 : 0), each_ns);
  }

 private:
  const Profile& profile_;
  Lines lines_;
  std::vector<std::string> frames_;  // by function
};

}  // namespace

void write_folded_stacks(const Profile& profile, std::ostream& out) {
  StackWriter writer(profile, out);
  for (const auto& model : profile.models) {
    for (const auto& placed : model.stacks) {
      std::string place = frame(placed.warm_up ? model.label + " (warm-up)" : model.label);
      for (const auto& name : placed.path) place += ';' + frame(name);
      writer.write(place, placed.cpu_ns);
    }
  }
  writer.write("(outside steps)", profile.outside_stacks_ns);
  // The weights of two events do not add up.
  if (!profile.sampled.empty()) writer.write("", profile.sampled.front().stacks);
}

void write_folded(const Profile& profile, std::ostream& out) {
  if (profile.has_only_stacks()) return write_folded_stacks(profile, out);
  for (const auto& model : profile.models) write_model(model, out);
}

}  // namespace layerprof
