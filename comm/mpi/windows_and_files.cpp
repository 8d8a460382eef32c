// A window or a file orders its collective calls apart from the communicator that it was made from.
#include <memory>

#include "comm/mpi/handlers.h"

namespace oddrank::mpi {
namespace {

// The handle is read only after the call has made it.
template <class ReadHandle>
int create(const Invocation& call, Communicator* parent, HandleMap<Communicator*>& known, ReadHandle read_handle) {
  const int result = run_on(call, parent);
  if (parent == nullptr) return result;
  auto created = derive_like(*parent, traits(call.op).mpi_name);
  if (result == kSuccess) created.reset(known.exchange(read_handle(), created.release()));
  return result;
}

int destroy(const Invocation& call, HandleMap<Communicator*>& known, Word handle) {
  const std::unique_ptr<Communicator> ended(known.take(handle));
  const int result = run_on(call, ended.get());
  if (ended) the_recorder.leave_group(ended->group, call.site());
  return result;
}

// A file handle is a pointer in every library.
Word file_at(Word place) { return place != 0 ? *reinterpret_cast<const Word*>(place) : 0; }

int run_on_window(const Invocation& call, std::size_t index) {
  return run_on(call, call.session->windows.find(call.session->abi.handle(call.arguments[index])));
}

}  // namespace

// (..., communicator, window), with the base address between the two if the library allocates.
int create_window(const Invocation& call) {
  const bool allocates = call.op == Op::kWinAllocate || call.op == Op::kWinAllocateShared;
  return create(call, call.communicator(call.arity - (allocates ? 3 : 2)), call.session->windows,
                [&] { return call.session->abi.handle_at(call.last()); });
}

int fence(const Invocation& call) { return run_on_window(call, 1); }

int use_window(const Invocation& call) { return run_on_window(call, 0); }

int free_window(const Invocation& call) {
  return destroy(call, call.session->windows,
                 call.arguments[0] != 0 ? call.session->abi.handle_at(call.arguments[0]) : 0);
}

// (communicator, ..., file)
int open_file(const Invocation& call) {
  return create(call, call.communicator(0), call.session->files, [&] { return file_at(call.last()); });
}

int use_file(const Invocation& call) { return run_on(call, call.session->files.find(call.arguments[0])); }

int close_file(const Invocation& call) { return destroy(call, call.session->files, file_at(call.arguments[0])); }

}  // namespace oddrank::mpi
