// What changed between two inputs. docs/diff.md defines each figure. It points into the Profiles that it was made from.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "layerprof/profile.h"

namespace layerprof {

enum Side : std::uint8_t { before, after };
inline constexpr std::array both_sides{before, after};
inline constexpr auto side_names = std::to_array<const char*>({"before", "after"});

template <typename T>
using Sides = std::array<T, 2>;

struct TimeChange {
  Sides<double> duration_ns{};
  double change_ns = 0;             // without the uniform shift, where one is removed
  std::optional<double> margin_ns;  // the 95% confidence interval is this far to each side

  std::optional<double> share() const {
    return duration_ns[before] > 0 ? std::optional(change_ns / duration_ns[before]) : std::nullopt;
  }
};

struct WorkChange {
  Sides<std::optional<double>> flops;
  Sides<std::optional<double>> bytes;
};

struct LayerChange {
  std::string name;
  Sides<const Layer*> layers{};  // null on the side that lacks it
  TimeChange time;
  WorkChange work;
  Sides<std::vector<std::string>> only_kernels;  // or, on a CPU, backends; those that the other side lacks

  const Layer& either() const { return *layers[layers[after] ? after : before]; }
};

struct KindChange {
  std::string name;
  Sides<int> layers{};
  TimeChange time;
};

// One that runs more or less often.
struct KernelChange {
  std::string name;
  Sides<double> calls{};
  Sides<double> duration_ns{};
};

enum class Verdict : std::uint8_t { unchanged, slower, faster, unclear };
inline constexpr auto verdict_names = std::to_array<std::string_view>({"unchanged", "slower", "faster", "unclear"});

struct ModelChange {
  Sides<std::vector<const Model*>> runs;  // one each, or one for each round
  std::optional<double> shift;            // after over before, of the median layer
  bool removes_shift = false;
  TimeChange step;  // which the layers' changes add up to
  // Of the steps that ran without the profiler, where alternating runs have them. The verdict is then on these.
  std::optional<TimeChange> bare;
  Verdict verdict = Verdict::unchanged;
  bool fails = false;
  WorkChange work;
  std::vector<LayerChange> layers;  // these three by the size of their change
  std::vector<KindChange> kinds;
  std::vector<KernelChange> kernels;

  const Model& model(Side side) const { return *runs[side].front(); }
  const TimeChange& judged() const { return bare ? *bare : step; }
};

struct Comparison {
  Sides<std::string> names;          // the inputs, or the commands
  int rounds = 0;                    // 0 for stored runs
  std::optional<double> fail_above;  // a share
  std::vector<ModelChange> models;
  std::vector<Note> notes;

  bool fails() const { return std::ranges::any_of(models, &ModelChange::fails); }
};

}  // namespace layerprof
