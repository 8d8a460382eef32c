#include <fmt/format.h>

#include <pugixml.hpp>

#include <map>
#include "report/escaping.h"
#include "report/formats.h"

namespace oddrank {
namespace {

// A stream would not do: in the wheel, pugixml and oddrank have different copies of the C++ library.
struct TextWriter final : pugi::xml_writer {
  void write(const void* data, std::size_t size) override { text.append(static_cast<const char*>(data), size); }

  std::string text;
};

void set(pugi::xml_node node, const char* attribute, std::string_view value) {
  node.append_attribute(attribute) = printable(value).c_str();
}

pugi::xml_node add_case(pugi::xml_node suite, std::string_view kind, std::string_view name) {
  pugi::xml_node test = suite.append_child("testcase");
  set(test, "classname", fmt::format("oddrank.{}", kind));
  set(test, "name", name);
  return test;
}

// The body is already printable, line by line.
void add_problem(pugi::xml_node test, const char* element, std::string_view type, std::string_view message,
                 const std::string& body) {
  pugi::xml_node problem = test.append_child(element);
  set(problem, "type", type);
  set(problem, "message", message);
  problem.text() = body.c_str();
}

// CI servers take cases of one name for the same test, and show only one of them.
pugi::xml_node add_finding(pugi::xml_node suite, const Finding& finding, std::map<std::string, int>& names) {
  const int use = ++names[finding.message];
  pugi::xml_node test = add_case(suite, traits(finding.kind).name,
                                 use == 1 ? finding.message : fmt::format("{} ({})", finding.message, use));
  const Frame* frame = finding.locations.empty() ? nullptr : finding.locations.front().focused();
  if (frame != nullptr && !frame->file.empty()) {
    set(test, "file", frame->file);
    test.append_attribute("line") = frame->line;
  }
  return test;
}

}  // namespace

std::string render_junit(const Report& report, const RenderOptions& /*options*/) {
  pugi::xml_document document;
  pugi::xml_node root = document.append_child("testsuites");
  pugi::xml_node suite = root.append_child("testsuite");
  std::map<std::string, int> names;
  for (const Finding& finding : report.findings) {
    pugi::xml_node test = add_finding(suite, finding, names);
    const std::string text = render_finding(report, finding);
    if (report.fails_on(finding)) {
      add_problem(test, "failure", traits(finding.kind).name, finding.message, text);
    } else {
      test.append_child("system-out").text() = text.c_str();
    }
  }
  for (const auto& [finding, reason] : report.suppressed)
    set(add_finding(suite, finding, names).append_child("skipped"), "message", reason);
  // Without a failing finding, one more case carries the verdict, so that CI never sees an empty suite.
  if (!report.has_failing_finding()) {
    const pugi::xml_node test = add_case(suite, "job", "the ranks agree and the job succeeds");
    if (report.job.exit_status.value_or(0) != 0) {
      add_problem(test, "failure", "job-failed", summarise(report), render_text(report));
    } else if (report.verdict() == Verdict::kInconclusive) {
      add_problem(test, "error", "inconclusive", summarise(report), render_text(report));
    }
  }
  for (pugi::xml_node node : {root, suite}) {
    set(node, "name", "oddrank");
    node.append_attribute("tests") = suite.select_nodes("testcase").size();
    node.append_attribute("failures") = suite.select_nodes("testcase/failure").size();
    node.append_attribute("errors") = suite.select_nodes("testcase/error").size();
  }
  suite.append_attribute("skipped") = report.suppressed.size();
  TextWriter writer;
  document.save(writer, "  ");
  return std::move(writer.text);
}

}  // namespace oddrank
