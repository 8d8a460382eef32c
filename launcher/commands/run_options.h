// The options that `run` shares with `env`, which records, and with `watch`, which supervises.
#pragma once

#include "launcher/commands/command.h"
#include "launcher/supervisor/run_options.h"

namespace oddrank::cli {

void add_recording_options(CLI::App* command, RunOptions& options);
void add_supervision_options(CLI::App* command, RunOptions& options);
// Throws UsageError if an option asks for what the level does not record.
void require_consistent_level(const RunOptions& options);

}  // namespace oddrank::cli
