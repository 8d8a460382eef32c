#include "comm/mpi/session.h"

namespace oddrank::mpi {
namespace {

Neighbors cartesian_neighbors(Word handle) {
  int dimensions = 0;
  library<"PMPI_Cartdim_get">(handle, &dimensions);
  std::vector<int> ranks(2 * static_cast<std::size_t>(dimensions));
  for (std::size_t side = 0; side < ranks.size(); side += 2) {
    library<"PMPI_Cart_shift">(handle, static_cast<int>(side / 2), 1, &ranks[side], &ranks[side + 1]);
  }
  return {ranks, ranks};
}

Neighbors graph_neighbors(Word handle, int rank) {
  int count = 0;
  library<"PMPI_Graph_neighbors_count">(handle, rank, &count);
  std::vector<int> ranks(static_cast<std::size_t>(count));
  if (count > 0) library<"PMPI_Graph_neighbors">(handle, rank, count, ranks.data());
  return {ranks, ranks, true};
}

Neighbors distributed_graph_neighbors(Word handle) {
  int sources = 0;
  int destinations = 0;
  int is_weighted = 0;
  library<"PMPI_Dist_graph_neighbors_count">(handle, &sources, &destinations, &is_weighted);
  // Each array has one element to spare, because the library refuses the null pointer of an empty array.
  Neighbors neighbors{std::vector<int>(static_cast<std::size_t>(sources) + 1),
                      std::vector<int>(static_cast<std::size_t>(destinations) + 1), true};
  Neighbors weights = neighbors;
  library<"PMPI_Dist_graph_neighbors">(handle, sources, neighbors.sources.data(), weights.sources.data(), destinations,
                                       neighbors.destinations.data(), weights.destinations.data());
  neighbors.sources.pop_back();
  neighbors.destinations.pop_back();
  return neighbors;
}

}  // namespace

// In a graph, programs let a rank with no neighbours skip these calls. That must not shift the numbers of the others.
GroupId neighborhood_of(Communicator& communicator) {
  if (!communicator.neighbors || !communicator.neighbors->is_graph) return communicator.group;
  if (communicator.neighborhood == 0) {
    communicator.neighborhood = the_recorder.define_group({.key = mix(communicator.key, "neighbourhood"),
                                                           .api = Api::kMpi,
                                                           .members = communicator.members,
                                                           .name = communicator.name});
  }
  return communicator.neighborhood;
}

const Neighbors& neighbors_of(const Session& session, Communicator& communicator, Word handle) {
  if (communicator.neighbors) return *communicator.neighbors;
  int topology = kUndefined;
  library<"PMPI_Topo_test">(handle, &topology);
  // The two families swap the numbers of MPI_CART and MPI_GRAPH.
  constexpr int kDistributedGraph = 3;
  const int cartesian = session.abi.family == Abi::Family::kOpenMpi ? 1 : 2;
  return communicator.neighbors.emplace(topology == kUndefined          ? Neighbors{}
                                        : topology == kDistributedGraph ? distributed_graph_neighbors(handle)
                                        : topology == cartesian         ? cartesian_neighbors(handle)
                                                                        : graph_neighbors(handle, communicator.rank));
}

}  // namespace oddrank::mpi
