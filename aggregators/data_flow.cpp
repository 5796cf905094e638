#include "data_flow.h"

#include <algorithm>
#include <unordered_map>

namespace layerprof {

std::vector<TensorRead> reads_in(const Step& step) {
  std::unordered_map<std::uint64_t, const PlacedFlow*> writers;
  const auto writer_of = [&](const std::vector<std::uint64_t>& ids, std::size_t at) {
    const auto found = at < ids.size() ? writers.find(ids[at]) : writers.end();
    return found == writers.end() ? nullptr : found->second;
  };
  std::vector<TensorRead> reads;
  for (const auto& placed : step.flows) {
    const Flow& flow = placed.flow;
    for (std::size_t at = 0; at < flow.reads.size(); ++at) {
      const auto* last = std::max(writer_of(flow.reads, at), writer_of(flow.storages, at), std::less());
      reads.push_back(
          {placed.call - step.first_call, last ? std::optional(last->call - step.first_call) : std::nullopt, at});
    }
    for (const auto id : flow.writes) writers[id] = &placed;
  }
  return reads;
}

}  // namespace layerprof
