#include "launcher/base/console.h"
#include "launcher/commands/dispatch.h"
#include "launcher/runs/stored_run.h"

int main(int argc, char** argv) {
  try {
    return oddrank::cli::dispatch({argv, static_cast<std::size_t>(argc)});
  } catch (const oddrank::NothingRecorded& error) {
    oddrank::say(error.what());
    return oddrank::exit_status::kInconclusive;
  } catch (const std::exception& error) {
    oddrank::say(error.what());
    return oddrank::exit_status::kUsage;
  }
}
