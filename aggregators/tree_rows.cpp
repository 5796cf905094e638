#include "tree_rows.h"

#include <fmt/format.h>

#include <charconv>
#include <map>

namespace layerprof {
namespace {

struct Numbered {
  std::string_view stem;  // all before the number
  std::optional<unsigned> number;
};

// "encoder.layer.3", or "encoder_layer_3".
Numbered split_number(std::string_view name) {
  const auto digits = name.find_last_not_of("0123456789") + 1;
  unsigned number = 0;
  const bool separate = digits == 0 || name[digits - 1] == '.' || name[digits - 1] == '_';
  if (!separate || std::from_chars(name.data() + digits, name.data() + name.size(), number).ec != std::errc()) {
    return {name};
  }
  return {name.substr(0, digits), number};
}

class Folder {
 public:
  explicit Folder(const std::vector<Layer>& layers) : layers_(layers), nodes_(layers.size()) {
    for (std::size_t index = 0; index < layers.size(); ++index) {
      if (const auto parent = layers[index].parent) nodes_[*parent].children.push_back(index);
    }
    std::map<std::string, std::size_t> designs;
    for (auto index = layers.size(); index-- > 0;) {
      const Layer& layer = layers[index];
      Node& node = nodes_[index];
      node.duration_ns = layer.duration_ns;
      if (layer.work) node.flops = layer.work->flops;
      std::string design = fmt::format("{}\n{}\n{}", layer.type, layer.kind, layer.parameters.value_or(-1));
      for (const auto child : node.children) {
        node.duration_ns += nodes_[child].duration_ns;
        add_known(node.flops, nodes_[child].flops);
        design += fmt::format("\n{}\n{}", below(child, index).value_or(layers[child].name), nodes_[child].design);
      }
      node.design = designs.try_emplace(std::move(design), designs.size()).first->second;
    }
  }

  std::vector<TreeRow> rows() {
    if (!layers_.empty()) add({0}, layers_.front().name);
    return std::move(rows_);
  }

 private:
  struct Node {
    std::vector<std::size_t> children;
    double duration_ns = 0;
    std::optional<double> flops;
    std::size_t design = 0;  // equal for layers that are built alike
  };

  // What a child's name adds to its parent's, with the dot.
  std::optional<std::string> below(std::size_t child, std::size_t parent) const {
    const std::string& stem = layers_[parent].name;
    if (!layers_[child].name.starts_with(stem + '.')) return std::nullopt;
    return layers_[child].name.substr(stem.size());
  }

  bool continues(std::size_t previous, std::size_t next) const {
    const auto before = split_number(layers_[previous].name);
    const auto after = split_number(layers_[next].name);
    return before.number && after.number == *before.number + 1 && before.stem == after.stem &&
           nodes_[previous].design == nodes_[next].design;
  }

  // `group` holds layers of one design, which become one row.
  void add(const std::vector<std::size_t>& group, const std::string& name) {
    const Layer& first = layers_[group.front()];
    TreeRow row{name, first.type, first.depth, static_cast<int>(group.size()), 0, 0};
    for (const auto index : group) {
      row.duration_ns += nodes_[index].duration_ns;
      add_known(row.flops, nodes_[index].flops);
    }
    if (first.parameters) row.parameters = static_cast<double>(*first.parameters) * row.repeats;
    rows_.push_back(std::move(row));

    const auto& children = nodes_[group.front()].children;
    std::map<std::string_view, std::size_t> with_stem;
    for (const auto child : children) ++with_stem[split_number(layers_[child].name).stem];
    for (std::size_t begin = 0, end = 0; begin < children.size(); begin = end) {
      for (end = begin + 1; end < children.size() && continues(children[end - 1], children[end]);) ++end;
      std::vector<std::size_t> members;
      for (const auto index : group) {
        for (auto at = begin; at < end; ++at) members.push_back(nodes_[index].children[at]);
      }
      const auto suffix = below(children[begin], group.front());
      std::string child_name = suffix ? name + *suffix : layers_[children[begin]].name;
      if (end - begin > 1) {
        const auto [stem, number] = split_number(child_name);
        const bool all = with_stem[split_number(layers_[children[begin]].name).stem] == end - begin;
        const auto from = number.value_or(0);
        child_name = fmt::format("{}{}", stem, all ? "*" : fmt::format("[{}-{}]", from, from + (end - begin - 1)));
      }
      add(members, child_name);
    }
  }

  const std::vector<Layer>& layers_;
  std::vector<Node> nodes_;
  std::vector<TreeRow> rows_;
};

}  // namespace

std::vector<TreeRow> fold_tree(const std::vector<Layer>& layers) { return Folder(layers).rows(); }

}  // namespace layerprof
