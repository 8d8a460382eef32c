// Reads the options that decide which runs pass, from the command line and from the settings file.
#pragma once

#include "launcher/commands/command.h"
#include "launcher/policy/policy_options.h"

namespace oddrank::cli {

void add_policy_options(CLI::App* command, PolicyOptions& policy, bool with_baseline = true);

// Gives the options that the command line left out their values from the settings file. The keys are those of `run`,
// which also checks those that `command` does not take. Throws UsageError.
void apply_settings(CLI::App& command, CLI::App& run, PolicyOptions& policy);

}  // namespace oddrank::cli
