#include "base/row_format.h"
#include "daemon/commands.h"
#include "daemon/view/csv_table.h"
#include "daemon/view/terminal.h"
#include "record/reading/joined_rows.h"

namespace gatherd::cli {

int execute(const ExportCommand& command) {
  const bool as_csv = command.format == "csv";
  CsvTable table;
  record::JoinedRows rows(required_directory(command.dir), [&](const Row& row) {
    if (!as_csv) return;
    if (row.group) table.add_group_column();
    for (const Dict* values : {&row.metrics, &row.text}) {
      for (const auto& [key, value] : *values) {
        if (command.keys.passes(key.as<std::string>())) table.add_key(key.as<std::string>());
      }
    }
  });
  Output output;
  if (as_csv) output.print(table.header());
  while (auto row = rows.next()) {
    if (command.keys.narrow(*row)) output.print(as_csv ? table.line_of(*row) : line_of(*row));
  }
  output.flush();
  return 0;
}

}  // namespace gatherd::cli
