#include "launcher/analysis/mpi_sources.h"

#include "launcher/analysis/mpi_library.h"
#include "launcher/analysis/source_wire.h"

namespace oddrank {

class MpiTeam::Helper final : public LogSource {
 public:
  Helper(MpiLibrary& mpi, int rank) : mpi_(mpi), rank_(rank) {}

  void ask(Request request) override {
    mpi_.send(rank_, wire::encode(request));
    is_asked_ = true;
  }
  Reply answer() override {
    is_asked_ = false;
    return wire::decode<Reply>(mpi_.receive(rank_));
  }
  void dismiss() {
    if (is_asked_) mpi_.receive(rank_);
    mpi_.send(rank_, "");
  }

 private:
  MpiLibrary& mpi_;
  int rank_;
  bool is_asked_ = false;
};

std::unique_ptr<MpiTeam> MpiTeam::join() {
  std::unique_ptr<MpiLibrary> library = MpiLibrary::start();
  return library ? std::make_unique<MpiTeam>(std::move(library)) : nullptr;
}

MpiTeam::MpiTeam(std::unique_ptr<MpiLibrary> library) : mpi_(std::move(library)) {
  for (int rank = 1; is_leader() && rank < mpi_->size(); ++rank)
    helpers_.push_back(std::make_unique<Helper>(*mpi_, rank));
}

MpiTeam::~MpiTeam() {
  if (is_leader() && !has_shared_) share("");
  for (const auto& helper : helpers_) helper->dismiss();
}

bool MpiTeam::is_leader() const { return mpi_->rank() == 0; }

std::string MpiTeam::share(const std::string& text) {
  has_shared_ = true;
  for (int rank = 1; is_leader() && rank < mpi_->size(); ++rank) mpi_->send(rank, text);
  return is_leader() ? text : mpi_->receive(0);
}

std::vector<LogSource*> MpiTeam::helpers() const {
  std::vector<LogSource*> sources;
  sources.reserve(helpers_.size());
  for (const auto& helper : helpers_) sources.push_back(helper.get());
  return sources;
}

void MpiTeam::serve(LogServer& logs) {
  for (std::string request = mpi_->receive(0); !request.empty(); request = mpi_->receive(0)) {
    Reply reply;
    try {
      reply = logs.serve(wire::decode<Request>(request));
    } catch (const std::exception& error) {
      reply = Refusal{error.what()};
    }
    mpi_->send(0, wire::encode(reply));
  }
}

}  // namespace oddrank
