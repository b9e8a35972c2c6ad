site_name: pydl
site_description: Deep learning for sequence models and very large output layers, with PyTorch's API
site_dir: build/site
use_directory_urls: false  # So that the pages can be read without a server.
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/
not_in_nav: examples/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [navigation.tabs, navigation.sections, navigation.footer, content.code.copy]
extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - sane_lists
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: null
            group_by_category: false
            members_order: source
            merge_init_into_class: true
            filters: ["!^_", "!^extra_repr$", "^__version__$"]
            show_if_no_docstring: true
            show_labels: false
            show_root_toc_entry: false
            show_source: false
            separate_signature: true
            line_length: 80

nav:
  - Home: index.md
  - Guide:
      - A language model: guide/language-model.md
      - Many labels: guide/classifier.md
      - A tagger: guide/tagger.md
      - Porting a script: guide/porting.md
      - Fine-tuning and serving: guide/fine-tuning.md
      - A GPU: guide/gpu.md
      - A cluster: guide/workers.md
      - Examples: examples.md
  - Reference:
      - Setting up:
          - installing.md
          - CHANGELOG.md
      - From files to models:
          - command-line.md
          - input-files.md
          - language-models.md
          - using-language-models.md
          - text-classification.md
          - many-labels.md
          - tagging.md
          - image-models.md
          - pretrained.md
      - The library:
          - running-scripts.md
          - pytorch-differences.md
          - debugging.md
          - higher-derivatives.md
          - matrices.md
      - Layers:
          - recurrent-layers.md
          - softmax-trees.md
          - convolutions.md
          - transformers.md
          - embeddings.md
          - normalisation.md
          - sparse-layers.md
          - sequences.md
      - Training:
          - The trainer: trainer.md
          - optimizers.md
          - data-loading.md
          - shards.md
          - cuda.md
          - cluster.md
      - Using a trained model:
          - serving.md
          - onnx.md
          - other-libraries.md
          - file-formats.md
      - Speed and size:
          - performance.md
          - quantisation.md
          - mixed-precision.md
  - API:  # docs/hooks.py adds a page for each module.
      - Overview: api.md
  - Internals:
      - architecture.md
      - contributing.md
