// The processor and its caches, as Linux describes them.
#pragma once

#include <string>
#include <vector>

namespace layerprof::peaks {

struct Cache {
  int level = 0;
  double bytes = 0;
  int copies = 0;  // among the processors that this process may use
};

struct Topology {
  std::string processor;
  int usable_cpus = 1;
  int granted_cpus = 1;       // those, or fewer under a container's quota
  std::vector<Cache> caches;  // of data, nearest first
};

Topology read_topology();

}  // namespace layerprof::peaks
