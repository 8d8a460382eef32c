#include "launcher/base/console.h"
#include "launcher/commands/dispatch.h"
#include "launcher/runs/stored_run.h"

int main(int argc, char** argv) {
  try {
    return oddrank::cli::dispatch({argv, static_cast<std::size_t>(argc)});
  } catch (const oddrank::NothingRecorded& error) {
    oddrank::say(error.what());
    return oddrank::exit_status::kInconclusive;
  } catch (const std::runtime_error& error) {
    // Every refusal of an input is of this type.
    oddrank::say(error.what());
    return oddrank::exit_status::kUsage;
  } catch (const std::bad_alloc&) {
    oddrank::say("out of memory, so there is no result");
    return oddrank::exit_status::kInconclusive;
  } catch (const std::exception& error) {
    oddrank::say(std::string("internal error, which is a bug in oddrank: ") + error.what());
    return oddrank::exit_status::kInconclusive;
  }
}
