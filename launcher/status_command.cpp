#include "launcher/cluster/commands.h"

namespace oddrank {

int status(const StatusOptions& /*options*/) { return 2; }
int collect() { return 2; }

}  // namespace oddrank
