suites += {
  'layers': files('calls.c', 'fp8.c', 'layouts.c', 'linear.c', 'scenarios.c', 'views.c'),
}
