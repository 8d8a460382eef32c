// Renders the totals by module that `oddrank summary` prints.
#pragma once

#include "aggregator/operators/module_totals.h"

namespace oddrank {

std::string render_modules_text(const std::vector<const ModuleRow*>& rows, const Ranks& ranks);
std::string render_modules_json(const std::vector<const ModuleRow*>& rows);

}  // namespace oddrank
