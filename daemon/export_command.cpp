#include "daemon/commands.h"
#include "daemon/view/csv_table.h"
#include "daemon/view/terminal.h"
#include "proto/json.h"
#include "record/joined_rows.h"
#include "record/row_reader.h"

namespace gatherd::cli {

int execute(const ExportCommand& command) {
  const bool as_csv = command.format == "csv";
  CsvTable table;
  record::JoinedRows rows(required_directory(command.dir), [&](const Dict& row) {
    if (!as_csv) return;
    if (row.find("group") != nullptr) table.add_group_column();
    for (const Dict* values : {&row.at("metrics").as<Dict>(), &record::texts_of(row)}) {
      for (const auto& [key, value] : *values) {
        if (command.keys.passes(key.as<std::string>())) table.add_key(key.as<std::string>());
      }
    }
  });
  Output output;
  if (as_csv) output.print(table.header());
  while (auto joined = rows.next()) {
    Value row = std::move(*joined);
    if (command.keys.narrow(row))
      output.print(as_csv ? table.line_of(row.as<Dict>()) : proto::to_json(row) + "\n");
  }
  output.flush();
  return 0;
}

}  // namespace gatherd::cli
