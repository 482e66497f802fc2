suites += {
  'layers': files('fp8.c', 'layouts.c', 'linear.c', 'scenarios.c', 'views.c'),
}
