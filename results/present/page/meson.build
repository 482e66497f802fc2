# The report's page, put together and turned into two C strings with the place of its data between.
fs = import('fs')
page = fs.read('report.html')
foreach part : ['report.css', 'charts.js', 'options.js', 'report.js']
  page = page.replace('{{' + part + '}}', fs.read(part))
endforeach
foreach escape : [['\\', '\\\\'], ['"', '\\"'], ['?', '\\?'], ['\n', '\\n']]
  page = page.replace(escape[0], escape[1])
endforeach
halves = page.split('{{data}}')

configure_file(
  input: 'report_page.h.in',
  output: 'report_page.h',
  configuration: {'BEFORE_DATA': halves[0], 'AFTER_DATA': halves[1]},
)
page_headers = include_directories('.')
