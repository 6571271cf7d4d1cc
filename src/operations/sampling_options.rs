//! The options that the sampling functions and the loaders share.

use crate::base::Result;
use crate::registry::{
    FromArg, OptionSet, PackedValue, convert_option, describe_option, string_enum,
};
use crate::sampling::{
    BatchLayout, FrontierExpansion, SamplingMethod, SamplingOptions, SubgraphType,
    list_sampling_options,
};

string_enum!(FrontierExpansion { "all" => AllNodes, "new" => NewNodes });
string_enum!(SamplingMethod { "neighbor" => Neighbor, "labor" => Labor, "recent" => Recent });
string_enum!(SubgraphType {
    "directional" => Directional,
    "bidirectional" => Bidirectional,
    "induced" => Induced,
});

/// The sampler's settings. `options!` structs include them as a group.
///
/// `Times` is the type of the `seed_times` option, which depends on how seeds are passed.
pub struct SamplerSettings<Times> {
    pub options: SamplingOptions,
    pub expansion: FrontierExpansion,
    pub seed_times: Option<Times>,
}

impl<Times> Default for SamplerSettings<Times> {
    fn default() -> Self {
        Self {
            options: SamplingOptions::default(),
            expansion: FrontierExpansion::AllNodes,
            seed_times: None,
        }
    }
}

/// Implements `OptionSet`, from the list of `list_sampling_options!`.
macro_rules! implement_option_set {
    ($($(#[$doc:meta])* $key:ident: $type:ty = $default:expr,)+) => {
        impl<'a, Times: FromArg<'a>> OptionSet<'a> for SamplerSettings<Times> {
            fn describe_options() -> Vec<String> {
                vec![
                    $(describe_option::<$type>(stringify!($key)),)+
                    describe_option::<FrontierExpansion>("expand"),
                    describe_option::<Times>("seed_times"),
                    describe_option::<bool>("lazy_relations"),
                ]
            }

            #[inline]
            fn set_option(&mut self, key: &str, value: &'a PackedValue) -> Result<bool> {
                let options = &mut self.options;
                match key {
                    $(stringify!($key) => {
                        options.$key = convert_option(key, value)?.unwrap_or(options.$key);
                    })+
                    "expand" => {
                        self.expansion = convert_option(key, value)?.unwrap_or(self.expansion);
                    }
                    "seed_times" => self.seed_times = convert_option(key, value)?,
                    "lazy_relations" => {
                        options.layout = match convert_option(key, value)? {
                            Some(true) => BatchLayout::FusedHops,
                            _ => BatchLayout::Hops,
                        };
                    }
                    _ => return Ok(false),
                }
                Ok(true)
            }
        }
    };
}
list_sampling_options!(implement_option_set);
