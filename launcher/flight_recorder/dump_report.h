// Makes the report on a set of Flight Recorder dumps.
#pragma once

#include "launcher/flight_recorder/dump.h"
#include "report/report.h"

namespace oddrank::flight {

// `unreadable` says why a rank's file was no use. Throws BadDump.
Report report_on(const DumpSet& dumps, const std::map<Rank, std::string>& unreadable);

}  // namespace oddrank::flight
