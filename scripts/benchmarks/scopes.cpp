// Prints the nanoseconds that a scope adds to a loop, and those that two reads of the clock add.
#include <layerprof/annotate.h>

#include <chrono>
#include <cstdio>

namespace {

using Clock = std::chrono::steady_clock;

template <typename Body>
double each_ns(Body body) {
  constexpr int steps = 300;
  constexpr int rounds = 1000;
  const auto start = Clock::now();
  for (int step = 0; step < steps; ++step) {
    const layerprof::Scope model("model");
    for (int round = 0; round < rounds; ++round) {
      body();
      asm volatile("" ::: "memory");
    }
  }
  return std::chrono::duration<double, std::nano>(Clock::now() - start).count() / (steps * rounds);
}

}  // namespace

int main() {
  each_ns([] {});
  const double empty_ns = each_ns([] {});
  const double scope_ns = each_ns([] { const layerprof::Scope scope("layer", "Type"); });
  const double clock_ns = each_ns([] { return Clock::now() - Clock::now(); });
  std::printf("%f %f\n", scope_ns - empty_ns, clock_ns - empty_ns);
}
